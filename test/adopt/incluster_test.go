package adopt_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/test/harness"
)

func TestConnectArgoCDsOwnCluster(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	argo := newArgoCD(t, c.Cluster, "argo-local")
	exposeAsPod(t, c.Cluster, "front", c.front, c.proxy)
	connect := argo.command("connect", "--service=front/breakwater")
	secrets, before := c.Client.CoreV1().Secrets(argo.namespace), argo.templates()

	t.Log("An ApplicationSet for every cluster but this one must not start to deploy here.")
	installCRD(t, c.Cluster, strings.NewReplacer("Application", "ApplicationSet", "applications", "applicationsets").Replace(applicationCRD))
	apply(t, c.Cluster, fmt.Sprintf(applicationSet, argo.namespace, "argocd.argoproj.io/secret-type: cluster"))
	_, err := breakwater(t, c.Cluster, connect...)
	wantError(t, err, "argo-local/addons")
	apply(t, c.Cluster, fmt.Sprintf(applicationSet, argo.namespace, "tier: edge"))

	// Under exec, the check's port-forward also shows that a private front carries upgrades.
	forGit, err := breakwater(t, c.Cluster, execArgs(t.TempDir(), slices.Concat([]string{binary(t)}, connect, []string{"-o", "yaml"})...)...)
	harness.Must(t, err)
	wantText(t, forGit.Stderr, `"system:serviceaccount:argo-local:argocd-application-controller" can read the schema`)
	wantText(t, forGit.Stderr, "argocd --core", "argocd login --port-forward")
	wantText(t, kustomizeWith(t, argo, forGit.Stdout), "name: breakwater-ca-bundle", "mountPath: /home/argocd")

	t.Log("Pods that do not trust the front yet are not sent to it.")
	command := &harness.Process{
		Path: binary(t), LogPath: filepath.Join(t.TempDir(), "log"),
		Args: append(connect, "--kubeconfig="+harness.NewKubeconfig(t, c.Config(c.Admin))),
	}
	harness.Must(t, command.Launch())
	defer command.Kill()
	waitForLog(t, command, "Wait for Argo CD's pods")
	if _, err := secrets.Get(t.Context(), "breakwater-in-cluster", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Fatalf("the Secret came before the restart: %v", err)
	}
	argo.finishRollout()
	harness.Must(t, command.Wait(t.Context()))
	wantText(t, succeeds(t, c.Cluster, connect...), "Nothing to change")
	wantText(t, succeeds(t, c.Cluster, slices.Concat(connect, []string{"--skip-check", "-o", "yaml"})...), "kind: ConfigMap", "kind: StatefulSet", "kind: Secret")

	if got := argo.config("breakwater-in-cluster").ProxyURL; got != "http://breakwater.front.svc:8080" {
		t.Errorf("proxyUrl is %q", got)
	}
	if shard := string(argo.secret("breakwater-in-cluster").Data["shard"]); shard != "0" {
		t.Errorf("the cluster has moved from shard 0 to %q", shard)
	}
	for i, template := range argo.templates() {
		mounted := slices.ContainsFunc(template.Spec.Containers[1].VolumeMounts, func(mount corev1.VolumeMount) bool {
			return mount.MountPath == "/var/run/secrets/kubernetes.io/serviceaccount"
		})
		if mounted != (template.Labels["app"] != "repo-server") || !cmp.Equal(template.Spec.Containers[0], before[i].Spec.Containers[0]) {
			t.Errorf("%s has the wrong mounts: %v", template.Labels["app"], template.Spec.Containers)
		}
	}

	t.Log("With that bundle, a pod reaches its own cluster both ways.")
	bundle, err := c.Client.CoreV1().ConfigMaps(argo.namespace).Get(t.Context(), "breakwater-ca-bundle", metav1.GetOptions{})
	harness.Must(t, err)
	inPod := c.Config(c.Admin)
	inPod.CAData = []byte(bundle.Data["ca.crt"])
	_, err = harness.Get(t.Context(), inPod, "/version")
	harness.Must(t, err)
	inPod.Host = "https://" + kubernetesService + ":443"
	_, err = harness.ArgoSyncCluster(t.Context(), through(inPod, c.proxy.Address(), inPod.CAData), 1)
	harness.Must(t, err)

	succeeds(t, c.Cluster, argo.command("disconnect")...)
	if diff := cmp.Diff(before, argo.templates()); diff != "" {
		t.Errorf("disconnect left this in the pods:\n%s", diff)
	}
	_, secretErr := secrets.Get(t.Context(), "breakwater-in-cluster", metav1.GetOptions{})
	_, bundleErr := c.Client.CoreV1().ConfigMaps(argo.namespace).Get(t.Context(), bundle.Name, metav1.GetOptions{})
	if !apierrors.IsNotFound(secretErr) || !apierrors.IsNotFound(bundleErr) {
		t.Errorf("after disconnect, the Secret: %v; the bundle: %v", secretErr, bundleErr)
	}

	t.Log("A Secret stays if an ApplicationSet has come to deploy through it.")
	reconnect := slices.Concat(connect, []string{"--wait=false", "--skip-check"})
	succeeds(t, c.Cluster, reconnect...)
	apply(t, c.Cluster, fmt.Sprintf(applicationSet, argo.namespace, "argocd.argoproj.io/secret-type: cluster"))
	wantText(t, succeeds(t, c.Cluster, argo.command("disconnect")...), "argo-local/addons")
	if got := argo.config("breakwater-in-cluster").ProxyURL; got != "" {
		t.Errorf("proxyUrl is still %q", got)
	}

	t.Log("A route that has lost its record is still undone.")
	forget := func() {
		succeeds(t, c.Cluster, reconnect...)
		unrecorded := argo.secret("breakwater-in-cluster")
		unrecorded.Annotations = nil
		_, err = secrets.Update(t.Context(), unrecorded, metav1.UpdateOptions{})
		harness.Must(t, err)
	}
	forget()
	succeeds(t, c.Cluster, argo.command("disconnect")...)
	if got := argo.config("breakwater-in-cluster").ProxyURL; got != "" || !cmp.Equal(before, argo.templates()) {
		t.Errorf("proxyUrl is %q, or the mount is still there", got)
	}

	t.Log("The CA stays while a route that is not known to be another's may need it.")
	forget()
	argo.setConfig("breakwater-in-cluster", argoConfig{ProxyURL: "http://balancer.example.test:8080"})
	mounted := argo.templates()
	_, err = breakwater(t, c.Cluster, argo.command("disconnect")...)
	wantError(t, err, "remove proxyUrl")
	if !cmp.Equal(mounted, argo.templates()) {
		t.Error("the mount is gone")
	}
}

// kustomizeWith builds Argo CD's controller with its patch from connect's output.
func kustomizeWith(t *testing.T, argo argoCD, output string) string {
	objects, err := harness.ParseObjects(output)
	harness.Must(t, err)
	patch, err := yaml.Marshal(objects[1])
	harness.Must(t, err)
	dir := filepath.Dir(writeFile(t, "kustomization.yaml", "{resources: [argocd.yaml], patches: [{path: patch.yaml}]}"))
	harness.Must(t, os.WriteFile(filepath.Join(dir, "patch.yaml"), patch, 0o600))
	harness.Must(t, os.WriteFile(filepath.Join(dir, "argocd.yaml"), fmt.Appendf(nil, argoWorkload, argo.namespace, "StatefulSet", "application-controller"), 0o600))
	built, err := harness.Kubectl(t.Context(), nil, "kustomize", dir)
	harness.Must(t, err)
	return built.Stdout
}

const applicationSet = `
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: addons, namespace: %s}
spec:
  generators:
    - clusters: {}
    - matrix: {generators: [{list: {}}, {clusters: {selector: {matchLabels: {%s}}}}]}
`
