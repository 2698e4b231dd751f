package guards

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/test/harness"
)

func testPolicy(t *testing.T, cluster *harness.Cluster) {
	root, err := harness.Root()
	harness.Must(t, err)
	manifest := filepath.Join(root, "manifests", "chart", "files", "protect-kept-policy.yaml")
	namespace, admin, ctx := newNamespace(t, cluster), cluster.Config(cluster.Admin), t.Context()
	store := cluster.Client.CoreV1().Secrets(namespace)
	createSecret(t, cluster, namespace, "db", map[string]string{policy: " Keep ", "helm.sh/hook": "pre-install"})
	createSecret(t, cluster, namespace, "plain", nil)
	createSecret(t, cluster, namespace, "other", map[string]string{"a": "b"})
	dryDelete := func() error { return store.Delete(ctx, "db", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}) }
	harness.Must(t, dryDelete())

	_, err = harness.Kubectl(ctx, admin, "apply", "--filename", manifest)
	harness.Must(t, err)
	harness.Eventually(t, "the policy to refuse a dry run", func() error {
		if err := dryDelete(); !apierrors.IsForbidden(err) {
			return fmt.Errorf("got %w", err)
		}
		return nil
	})

	harness.Must(t, store.Delete(ctx, "plain", metav1.DeleteOptions{}))
	harness.Must(t, store.Delete(ctx, "other", metav1.DeleteOptions{}))
	for _, path := range []string{"/db", ""} {
		reply := do(t, admin, "DELETE", secrets(namespace)+path, "")
		if reply.Status != http.StatusForbidden || !containsAll(string(reply.Body), "db is annotated "+policy, "argocd.argoproj.io/sync-wave") {
			t.Errorf("deleting %q got %d %s", path, reply.Status, reply.Body)
		}
	}
	expectSecrets(t, cluster, namespace, "db")

	for account, want := range map[string]int{"generic-garbage-collector": http.StatusOK, "argocd-manager": http.StatusForbidden} {
		user := harness.User{Name: "system:serviceaccount:kube-system:" + account}
		harness.Must(t, cluster.Grant(ctx, user, harness.Rule("", "secrets", "delete")))
		if reply := do(t, admin, "DELETE", secrets(namespace)+"/db?dryRun=All", "", "Impersonate-User", user.Name); reply.Status != want {
			t.Errorf("%s got %d %s", account, reply.Status, reply.Body)
		}
	}

	// A cluster-scoped object has no namespace for the policy to look at.
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: namespace, Annotations: keep()}}
	_, err = cluster.Client.RbacV1().ClusterRoles().Create(ctx, role, metav1.CreateOptions{})
	harness.Must(t, err)
	if err := cluster.Client.RbacV1().ClusterRoles().Delete(ctx, role.Name, metav1.DeleteOptions{}); !apierrors.IsForbidden(err) || !containsAll(err.Error(), "Prune=false") {
		t.Errorf("a kept ClusterRole got %v", err)
	}

	controllers, err := cluster.StartControllers(ctx, "namespace")
	harness.Must(t, err)
	harness.Must(t, cluster.Client.CoreV1().Namespaces().Delete(ctx, namespace, metav1.DeleteOptions{}))
	harness.Must(t, harness.Until(ctx, func(ctx context.Context) error {
		if _, err := cluster.Client.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("the policy holds the namespace up (%w)", err)
		}
		return nil
	}))
	controllers.Kill()

	_, err = harness.Kubectl(ctx, admin, "delete", "--filename", manifest)
	harness.Must(t, err)
	harness.Eventually(t, "the policy to be lifted", func() error {
		return cluster.Client.RbacV1().ClusterRoles().Delete(ctx, role.Name, metav1.DeleteOptions{})
	})
}
