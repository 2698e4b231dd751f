package adopt_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"breakwater.dev/breakwater/test/harness"
)

const fluxController = `---
apiVersion: v1
kind: ServiceAccount
metadata: {name: %[2]s, namespace: %[1]s}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[2]s, namespace: %[1]s, labels: {app.kubernetes.io/component: %[3]s}}
spec:
  selector: {matchLabels: {app: %[2]s}}
  template:
    metadata: {labels: {app: %[2]s}, annotations: {prometheus.io/scrape: "true"}}
    spec:
      serviceAccountName: %[2]s
      volumes: [{name: temp, emptyDir: {}}]
      containers:
        - {name: manager, image: flux, env: [{name: GOMEMLIMIT, value: 1GiB}], volumeMounts: [{name: temp, mountPath: /tmp}]}
`

// flux is Flux's Deployments, with no pods.
type flux struct {
	t         *testing.T
	cluster   *harness.Cluster
	namespace string
}

func newFlux(t *testing.T, cluster *harness.Cluster, namespace string) flux {
	f := flux{t, cluster, namespace}
	harness.Must(t, cluster.EnsureNamespace(t.Context(), namespace))
	f.reconcile("")
	return f
}

// reconcile does what Flux does to itself: it builds its folder in Git, and applies that with its own engine.
// A patch is added to the kustomization by the words of its own comment.
func (f flux) reconcile(patch string) {
	f.t.Helper()
	var components string
	for _, name := range []string{"helm-controller", "kustomize-controller", "kustomize-controller-shard1", "source-controller"} {
		components += fmt.Sprintf(fluxController, f.namespace, name, strings.TrimSuffix(name, "-shard1"))
	}
	entry := regexp.MustCompile(`(?m)^#   patches:\n(#    .*\n)+`).FindString(patch)
	kustomization := "resources: [gotk-components.yaml]\n" + strings.ReplaceAll(entry, "#   ", "")
	dir := filepath.Dir(writeFile(f.t, "kustomization.yaml", kustomization))
	harness.Must(f.t, os.WriteFile(filepath.Join(dir, "gotk-components.yaml"), []byte(components), 0o600))
	harness.Must(f.t, os.WriteFile(filepath.Join(dir, "breakwater.yaml"), []byte(patch), 0o600))
	built, err := harness.RunClient(f.t.Context(), nil, program(f.t, harness.ProgramKustomize), "build", dir)
	harness.Must(f.t, err)
	result, err := harness.FluxApply(f.t.Context(), f.cluster.Config(f.cluster.Admin), built.Stdout, 1)
	if err != nil || result.Passed != 1 {
		f.t.Fatalf("applying Flux: %+v, %v", result, err)
	}
}

func (f flux) command(verb string, flags ...string) []string {
	return append([]string{verb, "flux", "--namespace=" + f.namespace, "--wait=false"}, flags...)
}

func (f flux) templates() map[string]corev1.PodTemplateSpec {
	list, err := f.cluster.Client.AppsV1().Deployments(f.namespace).List(f.t.Context(), metav1.ListOptions{})
	harness.Must(f.t, err)
	templates := map[string]corev1.PodTemplateSpec{}
	for _, deployment := range list.Items {
		templates[deployment.Name] = deployment.Spec.Template
	}
	return templates
}

// podConfig lays out a controller's files as a kubelet would, and loads its KUBECONFIG.
// It returns nil if that names no cluster, when a controller uses its in-cluster settings.
func (f flux) podConfig(name string) *rest.Config {
	f.t.Helper()
	pod, root := f.templates()[name], f.t.TempDir()
	container := pod.Spec.Containers[0]
	for _, mount := range container.VolumeMounts {
		volume := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		harness.Must(f.t, os.MkdirAll(root+mount.MountPath, 0o700))
		for _, file := range cmp.Or(volume.DownwardAPI, &corev1.DownwardAPIVolumeSource{}).Items {
			annotation := strings.TrimSuffix(strings.TrimPrefix(file.FieldRef.FieldPath, "metadata.annotations['"), "']")
			harness.Must(f.t, os.WriteFile(filepath.Join(root, mount.MountPath, file.Path), []byte(pod.Annotations[annotation]), 0o600))
		}
	}
	var rules clientcmd.ClientConfigLoadingRules
	for _, variable := range container.Env {
		if variable.Name == "KUBECONFIG" {
			for _, file := range filepath.SplitList(variable.Value) {
				rules.Precedence = append(rules.Precedence, root+file)
			}
		}
	}
	merged, err := rules.Load()
	harness.Must(f.t, err)
	for _, user := range merged.AuthInfos {
		if user.TokenFile == "/var/run/secrets/kubernetes.io/serviceaccount/token" {
			account, err := f.cluster.ServiceAccount(f.t.Context(), f.namespace, pod.Spec.ServiceAccountName)
			harness.Must(f.t, err)
			user.TokenFile = writeFile(f.t, "token", account.Token)
		}
	}
	config, err := clientcmd.NewDefaultClientConfig(*merged, nil).ClientConfig()
	if !clientcmd.IsEmptyConfig(err) {
		harness.Must(f.t, err)
	}
	return config
}

func (f flux) wantConnected(want ...string) {
	f.t.Helper()
	var got []string
	for name := range f.templates() {
		if f.podConfig(name) != nil {
			got = append(got, name)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		f.t.Fatalf("%v go through Breakwater, want %v", got, want)
	}
}

var fluxAppliers = []string{"helm-controller", "kustomize-controller", "kustomize-controller-shard1"}

func TestConnectFluxThroughGit(t *testing.T) {
	t.Parallel()
	c, proxy := brokenCluster(t), harness.NewPort(t)
	front := harness.NewBreakwater(t, c.Cluster, harness.BreakwaterOptions{Flags: []string{
		"--proxy-port=" + proxy.String(), "--proxy-target=kubernetes.default.svc", "--tls-san=breakwater.flux-front.svc",
	}})
	exposeAsPod(t, c.Cluster, "flux-front", front, proxy)
	f := newFlux(t, c.Cluster, "flux-git")
	connect, before := f.command("connect", "--service=flux-front/breakwater"), f.templates()

	printed, err := breakwater(t, c.Cluster, connect...)
	harness.Must(t, err)
	wantText(t, printed.Stderr, `"system:serviceaccount:flux-git:helm-controller" can read the schema`)
	wantText(t, printed.Stdout, "breakwater disconnect flux --apply --namespace=flux-git")
	f.wantConnected()
	f.reconcile(printed.Stdout)
	f.wantConnected(fluxAppliers...)
	wantText(t, succeeds(t, c.Cluster, append(connect, "--apply")...), "Nothing to change")

	t.Log("With the pod's kubeconfig, the schema that is 503 directly can be read.")
	config := f.podConfig("helm-controller")
	if config.Host != "https://breakwater.flux-front.svc" {
		t.Fatalf("the server is %q", config.Host)
	}
	config.Host, config.ServerName = front.URL, "breakwater.flux-front.svc" // There is no cluster DNS here.
	_, err = harness.Kubectl(t.Context(), config, "get", "--raw=/openapi/v2")
	harness.Must(t, err)

	t.Log("With Breakwater dead, one command frees Flux, and Flux does not undo that from Git.")
	front.Kill()
	told, err := breakwater(t, c.Cluster, f.command("disconnect")...)
	wantError(t, err, "still go through Breakwater")
	wantText(t, told.Stdout, "out of Flux's kustomization in Git", "disconnect flux --apply")
	f.wantConnected(fluxAppliers...)
	succeeds(t, c.Cluster, f.command("disconnect", "--apply")...)
	f.reconcile(printed.Stdout)
	f.wantConnected()
	wantText(t, succeeds(t, c.Cluster, f.command("disconnect", "--apply")...), "Nothing to change")
	wantText(t, succeeds(t, c.Cluster, f.command("disconnect")...), "does not go through Breakwater")

	t.Log("A front with another CA is used only once Git has that CA.")
	reconnect := f.command("connect", "--server="+c.front.URL, "--ca-file="+writeFile(t, "ca.crt", string(c.front.CA())))
	_, err = breakwater(t, c.Cluster, append(reconnect, "--apply")...)
	wantError(t, err, "commit the patch")
	printed, err = breakwater(t, c.Cluster, reconnect...)
	harness.Must(t, err)
	wantText(t, printed.Stderr, "bypass Breakwater")
	f.reconcile(printed.Stdout)
	f.wantConnected()
	succeeds(t, c.Cluster, append(reconnect, "--apply")...)
	f.wantConnected(fluxAppliers...)
	_, err = harness.Kubectl(t.Context(), f.podConfig("kustomize-controller"), "get", "--raw=/openapi/v2")
	harness.Must(t, err)

	t.Log("Once the patch has left Git, nothing remains.")
	succeeds(t, c.Cluster, f.command("disconnect", "--apply")...)
	f.reconcile("")
	succeeds(t, c.Cluster, f.command("disconnect", "--apply")...)
	if after := f.templates(); !reflect.DeepEqual(before, after) {
		t.Errorf("the pods were\n%v\nand are\n%v", before, after)
	}
}

func TestConnectFluxInTheCluster(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	f := newFlux(t, c.Cluster, "flux-apply")
	ca, before := "--ca-file="+writeFile(t, "ca.crt", string(c.front.CA())), f.templates()
	connect := f.command("connect", "--apply", "--server="+c.front.URL, ca)

	for want, flags := range map[string][]string{
		"found no Flux":               {"--namespace=default"},
		"--server must be":            {"--server=" + c.front.URL + "/path"},
		"--server needs --ca-file":    {"--ca-file="},
		"give the CA of Breakwater's": {"--ca-file=" + writeFile(t, "ca.crt", string(c.Authority.PEM))},
		"does not answer for Flux":    {"--server=https://" + harness.NewPort(t).Address()},
		"none of the others can be":   {"--service=front/breakwater"},
		"--timeout must be positive":  {"--timeout=0"},
	} {
		_, err := breakwater(t, c.Cluster, slices.Concat(connect, flags)...)
		wantError(t, err, want)
	}
	wantText(t, succeeds(t, c.Cluster, append(connect, "--dry-run")...), "Patch Deployment flux-apply/helm-controller", "Dry run")
	f.wantConnected()

	t.Log("It waits for the pods, and what it has patched outlasts Flux's next apply.")
	command := &harness.Process{
		Path: binary(t), LogPath: filepath.Join(t.TempDir(), "log"),
		Args: slices.Concat(connect, []string{"--wait", "--kubeconfig=" + harness.NewKubeconfig(t, c.Config(c.Admin))}),
	}
	harness.Must(t, command.Launch())
	defer command.Kill()
	waitForLog(t, command, "Wait for Flux's pods")
	f.reconcile("")
	f.wantConnected(fluxAppliers...)
	if !command.Running() {
		t.Fatalf("it did not wait:\n%s", command.Log())
	}
	for _, name := range fluxAppliers {
		deployments := c.Client.AppsV1().Deployments(f.namespace)
		d, err := deployments.Get(t.Context(), name, metav1.GetOptions{})
		harness.Must(t, err)
		d.Status.ObservedGeneration, d.Status.Replicas, d.Status.UpdatedReplicas, d.Status.ReadyReplicas = d.Generation, 1, 1, 1
		_, err = deployments.UpdateStatus(t.Context(), d, metav1.UpdateOptions{})
		harness.Must(t, err)
	}
	harness.Must(t, command.Wait(t.Context()))
	wantText(t, command.Log(), "Connected. To go back: breakwater disconnect flux --apply")
	wantText(t, succeeds(t, c.Cluster, append(connect, "--wait")...), "Nothing to change")

	succeeds(t, c.Cluster, f.command("disconnect", "--apply")...)
	if after := f.templates(); !reflect.DeepEqual(before, after) {
		t.Errorf("the pods were\n%v\nand are\n%v", before, after)
	}
}
