package guards

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/harness"
)

const (
	policy = "helm.sh/resource-policy"

	asHook   = "helm.sh/hook: 'pre-install,pre-upgrade'"
	asRemedy = "argocd.argoproj.io/sync-wave: '-1'"
)

func keep() map[string]string { return map[string]string{policy: "keep"} }

func secrets(namespace string) string { return "/api/v1/namespaces/" + namespace + "/secrets" }

func createSecret(t *testing.T, cluster *harness.Cluster, namespace, name string, annotations map[string]string) *corev1.Secret {
	t.Helper()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations, Labels: map[string]string{"name": name}}}
	secret, err := cluster.Client.CoreV1().Secrets(namespace).Create(t.Context(), secret, metav1.CreateOptions{})
	harness.Must(t, err)
	return secret
}

func expectSecrets(t *testing.T, cluster *harness.Cluster, namespace string, want ...string) {
	t.Helper()
	list, err := cluster.Client.CoreV1().Secrets(namespace).List(t.Context(), metav1.ListOptions{})
	harness.Must(t, err)
	var got []string
	for _, secret := range list.Items {
		got = append(got, secret.Name)
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("the Secrets are %v, want %v", got, want)
	}
}

// chart renders a kept Secret, whose password a job fills in later, and an object that needs it.
func chart(annotation string) string {
	return `---
{apiVersion: v1, kind: Secret, metadata: {name: db, annotations: {helm.sh/resource-policy: keep, ` + annotation + `}}, stringData: {user: app}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: app}}
`
}

func (b bed) argoKeepsAKeptHook(t *testing.T) {
	namespace := newNamespace(t, b.Cluster)
	store := b.Client.CoreV1().Secrets(namespace)
	sync := func(config *rest.Config, annotation string) error {
		_, err := harness.ArgoSync(t.Context(), config, harness.ArgoSyncOptions{Namespace: namespace, Manifests: chart(annotation)})
		return err
	}
	read := func() *corev1.Secret {
		secret, err := store.Get(t.Context(), "db", metav1.GetOptions{})
		harness.Must(t, err)
		return secret
	}
	setPassword := func() *corev1.Secret {
		secret := read()
		secret.Data["password"] = []byte("only copy")
		secret, err := store.Update(t.Context(), secret, metav1.UpdateOptions{})
		harness.Must(t, err)
		return secret
	}
	survives := func(before *corev1.Secret) bool {
		after := read()
		return after.UID == before.UID && bytes.Equal(after.Data["password"], before.Data["password"])
	}

	harness.Must(t, sync(b.Config(b.Admin), asHook))
	first := setPassword()
	harness.Must(t, sync(b.Config(b.Admin), asHook))
	if lost := read(); lost.UID == first.UID || lost.Data["password"] != nil {
		t.Fatal("directly, a second sync did not replace the Secret")
	}

	second := setPassword()
	err := sync(b.defaults.Config(b.Admin), asHook)
	if err == nil || !containsAll(err.Error(), "Breakwater", policy, "argocd.argoproj.io/sync-wave") || !survives(second) {
		t.Fatalf("with the default flags, the sync gave %v and left %+v", err, read())
	}
	t.Log(err)
	b.defaults.expectTraces(t, namespace+"/db", "breakwater_kept_deletes_total", "action=denied")
	b.defaults.awaitFinding(t, "kept-hook", namespace, "refused")

	// The first sync after the remedy still meets a live object that is marked as a hook.
	for range 2 {
		harness.Must(t, sync(b.defaults.Config(b.Admin), asRemedy))
		if !survives(second) {
			t.Fatalf("the remedy left %+v", read())
		}
	}
	if annotations := read().Annotations; annotations["helm.sh/hook"] != "" {
		t.Errorf("the live object is still a hook: %v", annotations)
	}
}

func (b bed) argoReplacesAHookThatAsksForIt(t *testing.T) {
	namespace := newNamespace(t, b.Cluster)
	options := harness.ArgoSyncOptions{Namespace: namespace, Manifests: chart(asHook + ", helm.sh/hook-delete-policy: before-hook-creation")}
	sync := func() *corev1.Secret {
		_, err := harness.ArgoSync(t.Context(), b.defaults.Config(b.Admin), options)
		harness.Must(t, err)
		secret, err := b.Client.CoreV1().Secrets(namespace).Get(t.Context(), "db", metav1.GetOptions{})
		harness.Must(t, err)
		return secret
	}
	if first, second := sync(), sync(); first.UID == second.UID {
		t.Error("the second sync did not replace the Secret")
	}
	b.defaults.awaitFinding(t, "kept-hook", namespace, "forwarded")
}

func (b bed) argoKeepsKeptVolumes(t *testing.T) {
	namespace, config := newNamespace(t, b.Cluster), b.defaults.Config(b.Admin)
	const size = `"accessModes":["ReadWriteOnce"],`
	for collection, spec := range map[string]string{
		"/api/v1/namespaces/" + namespace + "/persistentvolumeclaims": size + `"resources":{"requests":{"storage":"1Gi"}}`,
		"/api/v1/persistentvolumes":                                   size + `"capacity":{"storage":"1Gi"},"hostPath":{"path":"/data"}`,
	} {
		body := fmt.Sprintf(`{"metadata":{"name":%q,"annotations":{%q:"keep"}},"spec":{%s}}`, namespace, policy, spec)
		harness.Must(t, do(t, config, "POST", collection, body, "Content-Type", "application/json").Expect(http.StatusCreated))
		path := collection + "/" + namespace
		asArgo := rest.CopyConfig(config)
		asArgo.UserAgent = harness.ArgoUserAgent
		err := clientFor(t, asArgo).RESTClient().Delete().AbsPath(path).Do(t.Context()).Error()
		if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "Prune=false") {
			t.Errorf("Argo CD's delete of %s gave %v", path, err)
		}
		// A finalizer would keep a deleted one readable.
		if reply := do(t, config, "GET", path, ""); reply.Status != http.StatusOK || bytes.Contains(reply.Body, []byte("deletionTimestamp")) {
			t.Errorf("it left %d %s", reply.Status, reply.Body)
		}
		harness.Must(t, do(t, config, "DELETE", path, "").Expect(http.StatusOK))
	}
}

func (b bed) warnForwardsTheDelete(t *testing.T) {
	namespace, config := newNamespace(t, b.Cluster), b.defaults.Config(b.Admin)
	for _, name := range []string{"a", "b", "c"} {
		createSecret(t, b.Cluster, namespace, name, keep())
	}
	createSecret(t, b.Cluster, namespace, "plain", nil)

	if reply := do(t, config, "DELETE", secrets(namespace)+"/plain", ""); reply.Status != http.StatusOK || warningsOf(reply) != "" {
		t.Errorf("a plain object got %d %s", reply.Status, warningsOf(reply))
	}
	if reply := do(t, config, "DELETE", secrets(namespace)+"/a?dryRun=All", ""); reply.Status != http.StatusOK || !strings.Contains(warningsOf(reply), policy) {
		t.Errorf("a dry run got %d %s", reply.Status, warningsOf(reply))
	}
	expectSecrets(t, b.Cluster, namespace, "a", "b", "c")

	output, err := harness.Kubectl(t.Context(), config, "delete", "secret", "a", "--namespace", namespace)
	if err != nil || !containsAll(output.Stderr, "Warning: Breakwater", policy) {
		t.Errorf("kubectl gave %+v, %v", output, err)
	}
	if reply := do(t, config, "DELETE", secrets(namespace), ""); reply.Status != http.StatusOK || !strings.Contains(warningsOf(reply), "/b (with 1 more)") {
		t.Errorf("a collection got %d %s", reply.Status, warningsOf(reply))
	}
	expectSecrets(t, b.Cluster, namespace)
	b.defaults.expectTraces(t, namespace+"/a", "breakwater_kept_deletes_total", "action=warned")
	b.defaults.awaitFinding(t, "kept-hook", namespace+"/a", "forwarded", "kubectl")
}

func (b bed) denyReadsAsTheCaller(t *testing.T) {
	namespace := newNamespace(t, b.Cluster)
	createSecret(t, b.Cluster, namespace, "db", keep())
	createSecret(t, b.Cluster, namespace, "one", nil)
	createSecret(t, b.Cluster, namespace, "two", nil)
	newUser := func(name string, verbs ...string) harness.User {
		user, err := b.NewUser(t.Context(), name, harness.Rule("", "secrets", verbs...))
		harness.Must(t, err)
		return user
	}
	blind, reader, owner := newUser("blind", "delete"), newUser("reader", "get", "list"), newUser("owner", "get", "delete")

	reply := do(t, b.strict.Config(blind), "DELETE", secrets(namespace)+"/one", "")
	if reply.Status != http.StatusForbidden || !containsAll(string(reply.Body), "Breakwater", "needs get", blind.Name) {
		t.Errorf("a caller who may not read got %d %s", reply.Status, reply.Body)
	}
	for name, user := range map[string]harness.User{"a reader": reader, "nobody": b.Nobody, "anonymous": {}, "a wrong token": {Token: "wrong"}} {
		for _, path := range []string{"/two", "/missing", "", "?labelSelector=name=missing"} {
			direct := do(t, b.Config(user), "DELETE", secrets(namespace)+path, "")
			if reply := do(t, b.strict.Config(user), "DELETE", secrets(namespace)+path, ""); reply.Status != direct.Status {
				t.Errorf("%s deleting %q got %d, and %d directly", name, path, reply.Status, direct.Status)
			}
		}
	}
	expectSecrets(t, b.Cluster, namespace, "db", "one", "two")

	createSecret(t, b.Cluster, namespace, "audited", nil)
	path := secrets(namespace) + "/audited"
	harness.Must(t, do(t, b.strict.Config(b.Admin), "DELETE", path, "", "Impersonate-User", owner.Name).Expect(http.StatusOK))
	if got, want := fmt.Sprint(b.auditedUpToDelete(t, path)), fmt.Sprintf("[get admin as %s delete admin as %[1]s]", owner.Name); got != want {
		t.Errorf("upstream saw %s, want %s", got, want)
	}

	// A collection delete needs no right to delete single objects, through the front as directly.
	sweeper := b.strict.Config(newUser("sweeper", "list", "deletecollection"))
	harness.Must(t, do(t, sweeper, "DELETE", secrets(namespace)+"?labelSelector=name!=db", "").Expect(http.StatusOK))
	expectSecrets(t, b.Cluster, namespace, "db")

	// Under warn, what cannot be read is deleted as it would be directly.
	harness.Must(t, clientFor(t, b.defaults.Config(blind)).CoreV1().Secrets(namespace).Delete(t.Context(), "db", metav1.DeleteOptions{}))
	if _, err := b.Client.CoreV1().Secrets(namespace).Get(t.Context(), "db", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("got %v", err)
	}
	if b.defaults.metric(t, "breakwater_kept_deletes_total", "action=unreadable") == 0 {
		t.Error("an unchecked delete was not counted")
	}
}
