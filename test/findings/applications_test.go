package findings

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/report"
	"breakwater.dev/breakwater/internal/diagnose/top"
	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	fleetbed "breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// installArgoCD creates what doctor knows an Argo CD by. No controller runs: test/applications has the scenes with one.
func (b *bed) installArgoCD(t testing.TB, namespace, exclusions string) {
	t.Helper()
	ctx := t.Context()
	crd := crdgen.Simple("argoproj.io", "Application", "v1alpha1")
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}
	crd.Spec.Versions[0].Subresources = nil
	if err := b.InstallCRDs(ctx, crd); !apierrors.IsAlreadyExists(err) {
		harness.Must(t, err)
	}
	harness.Must(t, b.EnsureNamespace(ctx, namespace))
	settings := parse[corev1.ConfigMap](t, `{metadata: {name: argocd-cm}, data: {resource.exclusions: %q}}`, exclusions)
	harness.Must(t, created(b.Client.CoreV1().ConfigMaps(namespace).Create(ctx, settings, metav1.CreateOptions{})))
}

func (b *bed) addApplication(t *testing.T, namespace, name, cluster, status string) {
	t.Helper()
	application := parse[unstructured.Unstructured](t,
		`{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: %s}, spec: {destination: {name: %s}}, status: {%s}}`, name, cluster, status)
	applications := b.Dynamic.Resource(schema.GroupVersionResource{Group: "argoproj.io", Version: "v1alpha1", Resource: "applications"})
	harness.Eventually(t, "the Application", func() error {
		return created(applications.Namespace(namespace).Create(t.Context(), application, metav1.CreateOptions{}))
	})
}

func (b *bed) addCluster(t *testing.T, namespace, name string, config *rest.Config) {
	t.Helper()
	secret := fleetbed.Secret(name, config)
	secret.Namespace = namespace
	harness.Must(t, created(b.Client.CoreV1().Secrets(namespace).Create(t.Context(), secret, metav1.CreateOptions{})))
}

func TestPlainDoctorFindsArgoCD(t *testing.T) {
	f := sharedFleet.Join(t)
	failing := func(message string) string {
		return fmt.Sprintf(`conditions: [{type: SyncError, message: %q}]`, message)
	}
	f.hub.addApplication(t, fleetbed.Namespace, "shop", "prod", failing(`failed calling webhook "gone.example.com": no endpoints available`))
	f.hub.addApplication(t, fleetbed.Namespace, "blog", "prod", failing("repository not found"))
	f.hub.addApplication(t, fleetbed.Namespace, "homeless", "nowhere", failing("there are no clusters with this name"))

	result := examine(t, f.hub.admin, "--timeout=3m")
	finding, _ := result.find(inRemote)
	if got := fmt.Sprint(finding.Applications, result.Unexplained); finding.Failing() != 1 || holds(got, "{shop prod SyncError", "{blog prod SyncError: repository", "{homeless") != nil {
		t.Errorf("the Applications are %s", got)
	}
	// Nothing says that Argo CD cannot reach it either.
	broken := result.Clusters[slices.IndexFunc(result.Clusters, func(c report.Cluster) bool { return c.Name == "broken" })]
	if _, blamed := result.find("unusable-cluster"); blamed || broken.Examined || !strings.Contains(broken.Reason, "cannot reach") {
		t.Errorf("a cluster that doctor cannot reach: %+v", broken)
	}

	text := doctor(t, f.hub.admin, "--cluster=prod", "--timeout=3m").Stdout
	summary, _, _ := strings.Cut(text, "\nERROR ")
	harness.Must(t, holds(summary, "Examined 1 cluster of the Argo CD in argocd, with 2 Applications", "webhook-unreachable in prod", "fails 1 Application: shop", "the error of 1 Application: blog"))
}

func TestDoctorSaysWhatItLeavesOut(t *testing.T) {
	f := sharedFleet.Join(t)
	user, err := f.hub.NewUser(t.Context(), "no-secrets", harness.Rule("", "configmaps", "get", "list"))
	harness.Must(t, err)
	for note, result := range map[string]examination{
		"other clusters are not examined: reading Argo CD's clusters: secrets is forbidden": examine(t, f.hub.Config(user), "--timeout=3m"),
		"no Argo CD runs in this cluster": examine(t, f.remote.admin, "--timeout=3m"),
	} {
		harness.Must(t, holds(strings.Join(result.Notes, "\n"), note))
	}
}

func TestAClusterWithAPluginIsReachedByItsContext(t *testing.T) {
	f := sharedFleet.Join(t)
	f.hub.installArgoCD(t, "plugins", "")
	plugin, ran := f.remote.Config(harness.User{}), filepath.Join(t.TempDir(), "ran")
	plugin.ExecProvider = &clientcmdapi.ExecConfig{Command: "touch", Args: []string{ran}, APIVersion: "client.authentication.k8s.io/v1beta1"}
	f.hub.addCluster(t, "plugins", "eks", plugin)
	config := clientcmdapi.NewConfig()
	for name, b := range map[string]*bed{"hub": f.hub, "my-eks": f.remote} {
		config.Clusters[name] = &clientcmdapi.Cluster{Server: b.URL + "/", CertificateAuthorityData: b.Authority.PEM}
		config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: b.Admin.Token}
		config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	harness.Must(t, clientcmd.WriteToFile(*config, path))

	finding, _ := examine(t, nil, "--kubeconfig="+path, "--context=hub", "-n", "plugins", "--cluster=eks", "--timeout=3m").find(inRemote)
	harness.Must(t, holds(fmt.Sprint(finding.Clusters, finding.Remedy), "[eks]", "--context=my-eks"))
	if _, err := os.Stat(ran); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the Secret's command was run: %v", err)
	}
}

func TestAFloodIsNamedAndExcluded(t *testing.T) {
	f := sharedFleet.Join(t)
	const namespace, present = "flooded", "# Ours.\n- kinds: [CSIDriver]\n"
	f.hub.installArgoCD(t, namespace, present)
	f.hub.addCluster(t, namespace, "prod", f.remote.admin)
	f.hub.addApplication(t, namespace, "reports", "prod", `sync: {status: Synced}, resources: [{group: wanted.example.com, kind: Report, name: one}]`)
	f.remote.register(t, backend.Options{Group: "flood.example.com"}).Fill(8000)
	f.remote.register(t, backend.Options{Group: "wanted.example.com"}).Fill(1200)
	flags := []string{"-n", namespace, "--cluster=prod", "--timeout=3m"}

	const name = "heavy-resource.reports.flood.example.com"
	harness.Eventually(t, "doctor to name the flood, and no smaller kind", func() error {
		result := examine(t, f.hub.admin, flags...)
		if _, found := result.find("heavy-resource.reports.wanted.example.com"); found {
			t.Fatal("1,200 small objects are no flood")
		}
		finding, _ := result.find(name)
		return holds(fmt.Sprint(finding.Severity, " ", finding.Summary, finding.Applications), "warning Report.flood.example.com has 8000 objects", "reports")
	})

	binary, err := harness.BreakwaterBinary()
	harness.Must(t, err)
	var ranking top.Report
	harness.Eventually(t, "top to rank both kinds", func() error {
		output, err := harness.RunClient(t.Context(), f.hub.admin, binary, append([]string{"top", "--count-changes-for=0", "--sort-by=objects", "-o", "json"}, flags...)...)
		harness.Must(t, errors.Join(err, json.Unmarshal([]byte(output.Stdout), &ranking)))
		first, second := ranking.Kinds[0], ranking.Kinds[1]
		return holds(fmt.Sprintln(first.Group, first.Objects, first.Use, second.Group, second.Objects, second.Use), "flood.example.com 8000 none wanted.example.com 1200 managed")
	})
	if kinds := ranking.Exclusions.Kinds; kinds[0] != "Report.flood.example.com" || slices.Contains(kinds, "Report.wanted.example.com") || !strings.HasPrefix(ranking.Exclusions.Value, present) {
		t.Fatalf("the exclusions are %+v", ranking.Exclusions)
	}
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "argocd-cm"}, Data: map[string]string{"resource.exclusions": ranking.Exclusions.Value}}
	harness.Must(t, created(f.hub.Client.CoreV1().ConfigMaps(namespace).Update(t.Context(), settings, metav1.UpdateOptions{})))
	if result := examine(t, f.hub.admin, flags...); result.check("heavy-resource").Status == diagnose.Found {
		t.Errorf("with the exclusions: %+v", result.Findings)
	}
}
