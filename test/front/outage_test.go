package front

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// The story of Kyverno's reports-server: a shadowed CRD first freezes upstream's v2, and from the
// API server's next restart on, v2 is 503.
func TestShadowedCRD(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := harness.NewCluster(t, harness.ClusterOptions{})
	direct := cluster.Config(cluster.Admin)
	getOK(t, direct, "/openapi/v2")
	reports := backend.New(t, cluster, backend.Options{Group: "reports.example.com"})
	harness.Must(t, reports.Register(ctx))
	harness.Must(t, cluster.InstallCRDs(ctx, reports.CRD()))
	later := crdgen.Simple("later.example.com", "Widget")

	t.Run("frozen", func(t *testing.T) {
		harness.Eventually(t, "upstream's merge to fail", func() error {
			getOK(t, direct, "/openapi/v2", "Accept", harness.AcceptV2Protobuf)
			return expect(!v2Holds(t, direct, reports.DefinitionName()) && reports.Requests("/openapi/v2") > 0)
		})
		gated, open := gateV3(t, cluster)
		b := newBed(t, cluster, harness.BreakwaterOptions{Upstream: gated, Live: true})
		b.run(t, "during the first build", func(t *testing.T, b bed) { testFirstBuild(t, b, open) })
		b.run(t, "promise 3: a later CRD is in v2", func(t *testing.T, b bed) { testLaterCRD(t, b, later) })
		b.run(t, "v3 is one steady document", testSteadyV3)
		b.run(t, "shutdown drains", testDrain)
	})

	cluster.Kill()
	harness.Must(t, cluster.Start(ctx))
	harness.Must(t, reports.WaitOutage(ctx))

	t.Run("503", func(t *testing.T) {
		b := newBed(t, cluster, harness.BreakwaterOptions{})
		b.run(t, "promise 4: Argo CD's engine syncs and applies", testArgoInOutage)
		b.run(t, "Helm installs", testHelmInOutage)
		b.run(t, "kubectl explains", testKubectlInOutage)
		harness.Must(t, get(t, direct, "/openapi/v2").Expect(http.StatusServiceUnavailable))
		b.run(t, "promise 1: upstream dies", testUpstreamDies)
	})
}

func testLaterCRD(t *testing.T, b bed, later *harness.CRD) {
	harness.Must(t, b.cluster.InstallCRDs(t.Context(), later))
	waitDiscovered(t, b, later, true)
	if !v2Holds(t, b.through, definitionName(later, "v1")) {
		t.Error("the front's v2 lacks the CRD")
	}
	// Upstream's v3 shows that its OpenAPI controllers have had their turn.
	waitV3Holds(t, b.direct, "later.example.com/v1", definitionName(later, "v1"))
	if v2Holds(t, b.direct, definitionName(later, "v1")) {
		t.Error("upstream's v2 has the CRD, so it is not frozen")
	}
}

func testSteadyV3(t *testing.T, b bed) {
	const name = "apis/reports.example.com/v1"
	waitV3Holds(t, b.through, "reports.example.com/v1", backend.Description)
	steady := v3Index(t, b.through)[name].ServerRelativeURL
	first := getOK(t, b.through, steady).Body

	flips, last := 0, v3Index(t, b.direct)[name].ServerRelativeURL
	for round := 0; round < 30 || flips < 4; round++ {
		if round == 5000 {
			t.Fatal("upstream's index does not flap")
		}
		if now := v3Index(t, b.direct)[name].ServerRelativeURL; now != last {
			flips, last = flips+1, now
		}
		if now := v3Index(t, b.through)[name].ServerRelativeURL; now != steady {
			t.Fatalf("the index moved from %s to %s", steady, now)
		}
		if !bytes.Equal(getOK(t, b.through, steady).Body, first) || !bytes.Equal(getOK(t, b.through, "/openapi/v3/"+name).Body, first) {
			t.Fatal("the document changed")
		}
	}
}

// manifests has a built-in kind, a CRD's kind and the shadowed one.
func manifests(name, message string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: ConfigMap
metadata: {name: %[1]s}
data: {message: %[2]s}
---
apiVersion: later.example.com/v1
kind: Widget
metadata: {name: %[1]s}
spec: {message: %[2]s}
---
apiVersion: reports.example.com/v1
kind: Report
metadata: {name: %[1]s}
spec: {message: %[2]s}
`, name, message)
}

func expectApplied(t *testing.T, b bed, name, message string) {
	t.Helper()
	for _, path := range []string{
		"/api/v1/namespaces/default/configmaps/", "/apis/later.example.com/v1/namespaces/default/widgets/", "/apis/reports.example.com/v1/namespaces/default/reports/",
	} {
		stored := decode[struct{ Data, Spec struct{ Message string } }](t, getOK(t, b.direct, path+name).Body)
		if got := stored.Data.Message + stored.Spec.Message; got != message {
			t.Errorf("%s%s has the message %q, want %q", path, name, got, message)
		}
	}
}

const unavailable = "the server is currently unable to handle the request"

func testArgoInOutage(t *testing.T, b bed) {
	_, err := harness.ArgoSyncCluster(t.Context(), b.direct, 1)
	expectError(t, err, "error getting openapi resources: "+unavailable)

	// The second sync patches, which is where the engine's apply reads the schema.
	for _, message := range []string{"created", "patched"} {
		_, err = harness.ArgoSync(t.Context(), b.through, harness.ArgoSyncOptions{Manifests: manifests("argo", message)})
		harness.Must(t, err)
		expectApplied(t, b, "argo", message)
	}
}

// Helm checks most objects against v3, and so needs v2 only for some charts, such as one with a List.
func testHelmInOutage(t *testing.T, b bed) {
	chart := manifests("helm", "installed") + `---
apiVersion: v1
kind: List
items: [{apiVersion: v1, kind: Secret, metadata: {name: helm}}]
`
	_, err := harness.HelmInstall(t.Context(), b.direct, "direct", chart)
	expectError(t, err, "error validating data: "+unavailable)

	_, err = harness.HelmInstall(t.Context(), b.through, "through", chart)
	harness.Must(t, err)
	expectApplied(t, b, "helm", "installed")
}

func testKubectlInOutage(t *testing.T, b bed) {
	_, err := harness.Kubectl(t.Context(), b.direct, "explain", "--output=plaintext-openapiv2", "deployments")
	expectError(t, err, unavailable)

	for field, want := range map[string]string{"deployments.spec": "replicas", "widgets.spec": "size", "reports": backend.Description} {
		output, err := harness.Kubectl(t.Context(), b.through, "explain", "--output=plaintext-openapiv2", field)
		harness.Must(t, err)
		if !strings.Contains(output.Stdout, want) {
			t.Errorf("the explanation of %s lacks %q:\n%s", field, want, output.Stdout)
		}
	}
}
