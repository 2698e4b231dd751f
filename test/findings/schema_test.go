package findings

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

func (b *bed) register(t *testing.T, options backend.Options) *backend.Backend {
	t.Helper()
	server := backend.New(t, b.Cluster, options)
	harness.Must(t, server.Register(t.Context()))
	return server
}

// create stores an empty object in the first version of a CRD.
func (b *bed) create(t *testing.T, crd *harness.CRD, name string) {
	t.Helper()
	gv := schema.GroupVersion{Group: crd.Spec.Group, Version: crd.Spec.Versions[0].Name}
	object := parse[unstructured.Unstructured](t, `{apiVersion: %s, kind: %s, metadata: {name: %s}}`, gv, crd.Spec.Names.Kind, name)
	harness.Eventually(t, "an object of "+crd.Name, func() error {
		return created(b.Dynamic.Resource(gv.WithResource(crd.Spec.Names.Plural)).Namespace("default").Create(t.Context(), object, metav1.CreateOptions{}))
	})
}

func (b *bed) testInvalidOpenAPI(t *testing.T) {
	innocent := b.register(t, backend.Options{Group: "innocent.example.com", SchemaFault: backend.ExtraField})
	evidence := map[backend.SchemaFault]string{
		backend.SlashNames:        "unknown model in reference",
		backend.DanglingReference: "unknown model in reference",
		backend.ArrayWithoutItems: "array should have exactly one sub-item",
		backend.KindTwice:         "duplicate entry",
	}
	var names []string
	var findings []diagnose.Finding
	name := func(fault backend.SchemaFault) string { return "invalid-openapi.v1." + string(fault) + ".example.com" }
	for fault := range evidence {
		b.register(t, backend.Options{Group: string(fault) + ".example.com", SchemaFault: fault})
	}
	failsWith(t, "SchemaError", func() error { return created(b.models()) })
	harness.Eventually(t, "doctor to blame each backend and no other", func() error {
		result := b.examine(t)
		if _, blamed := result.find("invalid-openapi." + innocent.APIServiceName()); blamed {
			t.Fatal("doctor blames a healthy backend")
		}
		names, findings = nil, nil
		for fault, text := range evidence {
			finding, _ := result.find(name(fault))
			severity := diagnose.Error
			if fault == backend.KindTwice {
				severity = diagnose.Warning
			}
			if finding.Severity != severity {
				return fmt.Errorf("%s is not blamed in %+v", fault, result.Findings)
			}
			harness.Must(t, holds(finding.Evidence[len(finding.Evidence)-1], text))
			names, findings = append(names, finding.Name), append(findings, finding)
		}
		return nil
	})

	b.register(t, backend.Options{Group: "one-of.example.com", SchemaFault: backend.OneOf})
	failsWith(t, "503", func() error { return b.get(t.Context(), "/openapi/v2", "Accept", harness.AcceptV2Protobuf) })
	findings = append(findings, b.doctorFinds(t, name(backend.OneOf), diagnose.Error, "fails as protobuf", "oneOf"))

	b.serverFinds(t, name(backend.SlashNames))
	b.serverFinds(t, name(backend.DanglingReference))
	b.kubectlShows(t, "get apisources -l breakwater.dev/state=repaired", "v1.slash-names.example.com")
	for _, finding := range findings {
		b.paste(t, ".", finding)
	}
	harness.Eventually(t, "v2 to parse again", func() error { return created(b.models()) })
	b.quiet(t, append(names, name(backend.OneOf), "invalid-openapi", "invalid-openapi."+innocent.APIServiceName())...)
}

func (b *bed) testShadowedCRD(t *testing.T) {
	ctx := t.Context()
	v2 := func() error { return b.get(ctx, "/openapi/v2", "Accept", harness.AcceptV2Protobuf) }
	// Only a document that has once been built can freeze.
	harness.Eventually(t, "the API server's first v2", v2)
	reports := b.register(t, backend.Options{Group: "reports.example.com"})
	const name = "shadowed-crd.v1.reports.example.com"

	// The near miss shares the group, and has the version but does not serve it.
	crd := crdgen.Simple("reports.example.com", "Report", "v2", "v1")
	crd.Spec.Versions[1].Served = false
	harness.Must(t, b.InstallCRDs(ctx, crd))
	b.create(t, crd, "precious")
	b.quiet(t, name, "frozen-openapi")

	serve := func() {
		harness.Must(t, b.EditCRD(ctx, crd.Name, func(crd *harness.CRD) { crd.Spec.Versions[1].Served = true }))
	}
	serve()
	harness.Must(t, b.InstallCRDs(ctx, crdgen.Simple("late.example.com", "Latecomer")))
	frozen := b.finds(t, "frozen-openapi", diagnose.Error, "latecomers.late.example.com")
	reply, err := harness.Get(ctx, b.admin, "/openapi/v2", "Accept", harness.AcceptV2Protobuf)
	harness.Must(t, errors.Join(err, reply.Expect(http.StatusOK)))
	if strings.Contains(string(reply.Body), "Latecomer") {
		t.Fatal("the API server's document is not frozen")
	}
	early, _ := b.last.find(name)
	harness.Must(t, holds(strings.Join(early.Evidence, "\n"), "still answers 200", crd.Name))

	b.serverFinds(t, name)
	b.kubectlShows(t, "get findings -l breakwater.dev/rule=shadowed-crd", "SEVERITY", name, "error", "is claimed by an APIService")
	metrics, err := b.front.Metrics(ctx)
	harness.Must(t, err)
	if count := metrics.Sum("breakwater_findings", "rule=shadowed-crd", "severity=error"); count != 1 {
		t.Errorf("breakwater_findings is %v", count)
	}
	b.paste(t, ".", frozen)
	b.quiet(t, name, "frozen-openapi")
	harness.Eventually(t, "the log to tell of both", func() error {
		return holds(b.front.Log(), `"New finding" finding="`+name+`"`, `"Finding cleared" finding="`+name+`"`)
	})

	// After a restart, the same conflict is a 503, unless someone asks too early.
	harness.Must(t, b.front.Stop(ctx))
	serve()
	b.Kill()
	harness.Must(t, b.Start(ctx))
	harness.Must(t, reports.WaitOutage(ctx))
	failsWith(t, "503", v2)
	broken := b.doctorFinds(t, name, diagnose.Error, "already fails", "503")
	if check := b.last.check("frozen-openapi"); check.Status != diagnose.NotChecked {
		t.Errorf("with no document to read: %+v", check)
	}
	harness.Must(t, b.front.Start(ctx))
	b.serverFinds(t, name, "already fails")
	b.paste(t, ".", broken)
	harness.Eventually(t, "v2 to recover", v2)
	harness.Must(t, b.get(ctx, "/apis/reports.example.com/v2/namespaces/default/reports/precious"))
}

// OpenShift ships such pairs, and the API server merges their schemas.
func (b *bed) testDifferentResources(t *testing.T) {
	ctx := t.Context()
	b.register(t, backend.Options{Group: "security.openshift.io", Kind: "RangeAllocation"})
	b.register(t, backend.Options{Group: "paired.example.com"})
	harness.Must(t, b.InstallCRDs(ctx, crdgen.Simple("security.openshift.io", "Constraint"), crdgen.Simple("paired.example.com", "Other")))
	harness.Eventually(t, "v2 to hold the CRDs", func() error {
		reply, err := harness.Get(ctx, b.admin, "/openapi/v2", "Accept", harness.AcceptV2Protobuf)
		if err == nil && holds(string(reply.Body), "io.openshift.security.v1.Constraint", "com.example.paired.v1.Other") != nil {
			return errors.New("it lacks one")
		}
		return err
	})
	const name = "shadowed-crd.v1.paired.example.com"
	finding := b.doctorFinds(t, name, diagnose.Info)
	if remedy := fmt.Sprint(finding.Remedy); strings.Contains(remedy, "patch") || strings.Contains(remedy, "delete") {
		t.Errorf("the remedy changes a pair that does no harm: %s", remedy)
	}
	harness.Eventually(t, "the server to agree", func() error {
		findings, _ := b.served(ctx)
		return holds(findings[name].Summary, "serve different resources")
	})
	b.quiet(t, "shadowed-crd.v1.security.openshift.io")
}

// padded returns a CRD whose schema weighs about the given number of KiB.
func padded(group, kind string, kib int) *harness.CRD {
	crd := crdgen.Simple(group, kind)
	for i := range kib / 64 {
		crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties[fmt.Sprint("field", i)] =
			apiextensionsv1.JSONSchemaProps{Type: "string", Description: strings.Repeat("padding ", 8<<10)}
	}
	return crd
}

func (b *bed) testHeavyCRDs(t *testing.T) {
	ctx := t.Context()
	heaviest := padded("heavy.example.com", "Anvil", 1024)
	harness.Must(t, b.InstallCRDs(ctx, heaviest, padded("heavy.example.com", "Brick", 512), padded("light.example.com", "Cork", 256)))
	b.quiet(t, "heavy-crds")

	harness.Must(t, b.InstallCRDs(ctx, padded("middle.example.com", "Plank", 768)))
	finding := b.finds(t, "heavy-crds", diagnose.Info)
	for rank, want := range []string{"% heavy.example.com: 1.5 MiB in 2 CRDs", "% middle.example.com", "% light.example.com"} {
		harness.Must(t, holds(finding.Evidence[rank], want))
	}

	// A warm start fetches no CRD, and must know their weights all the same. From
	// here on there is no extension API, and the metric and the log must do.
	b.kubectlShows(t, "delete apiservice/v1alpha1.breakwater.dev", "deleted")
	b.front.Args = slices.DeleteFunc(b.front.Args, func(arg string) bool {
		return strings.HasPrefix(arg, "--api-port") || strings.HasPrefix(arg, "--authorization-kubeconfig")
	})
	harness.Must(t, b.front.Stop(ctx))
	logged := len(b.front.Log())
	harness.Must(t, b.front.Start(ctx))
	metricIs := func(want float64) {
		harness.Eventually(t, "the metric to follow", func() error {
			metrics, err := b.front.Metrics(ctx)
			if got := metrics.Sum("breakwater_findings", "rule=heavy-crds"); got != want {
				return fmt.Errorf("it is %v, not %v", got, want)
			}
			return err
		})
	}
	metricIs(1)
	harness.Must(t, holds(b.front.Log()[logged:], `"New finding" finding="heavy-crds"`, finding.Evidence[0]))

	if remedy := fmt.Sprint(finding.Remedy); strings.Contains(remedy, "kubectl") {
		t.Errorf("an info finding has a command: %s", remedy)
	}
	b.kubectlShows(t, "delete customresourcedefinition/"+heaviest.Name, "deleted")
	b.doctorQuiet(t, "heavy-crds")
	metricIs(0)
}
