package findings

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// TestFailedSyncs checks each verdict of doctor -f against what kubectl and the API server make of the same file.
// It has a control plane of its own, since a stalled aggregated API can hold up OpenAPI v3.
func TestFailedSyncs(t *testing.T) {
	t.Parallel()
	b := &bed{Cluster: harness.NewCluster(t, harness.ClusterOptions{})}
	b.admin = b.Config(b.Admin)
	for name, test := range map[string]func(*testing.T){
		"too-large-to-apply":     b.testTooLargeToApply,
		"stored-version-dropped": b.testStoredVersionDropped,
		"unknown-kind":           b.testUnknownKind,
		"undeclared-field":       b.testUndeclaredField,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func manifestFile(t *testing.T, documents ...string) string {
	t.Helper()
	return write(t, t.TempDir(), "manifests.yaml", strings.Join(documents, "\n---\n"))
}

func crdDocument(t *testing.T, crd *harness.CRD) string {
	t.Helper()
	encoded, err := json.Marshal(crd)
	harness.Must(t, err)
	return string(encoded)
}

func (b *bed) applyFile(t *testing.T, file string, flags ...string) error {
	return created(harness.Kubectl(t.Context(), b.admin, append([]string{"apply", "--filename=" + file}, flags...)...))
}

// foresees returns the one finding that doctor has for a file.
func (b *bed) foresees(t *testing.T, file, rule string, severity diagnose.Severity, evidence ...string) diagnose.Finding {
	t.Helper()
	findings := examine(t, b.admin, "-f", file, "--timeout=3m").Findings
	if len(findings) != 1 || findings[0].Rule != rule || findings[0].Severity != severity {
		t.Fatalf("want one %s of %s, got %+v", severity, rule, findings)
	}
	harness.Must(t, holds(strings.Join(findings[0].Evidence, "\n"), evidence...))
	return findings[0]
}

func (b *bed) passes(t *testing.T, file, rule string, flags ...string) {
	t.Helper()
	if result := examine(t, b.admin, append(flags, "-f", file, "--timeout=3m")...); len(result.Findings) > 0 || result.check(rule).Status != diagnose.Passed {
		t.Fatalf("want %s to pass, got %+v and %+v", rule, result.check(rule), result.Findings)
	}
}

func (b *bed) testTooLargeToApply(t *testing.T) {
	const (
		rule = "too-large-to-apply"
		// kubectl's copy of the object, less its padding. Go writes each "<" as six bytes.
		copied = `{"apiVersion":"v1","data":{"a":"\u003c"},"kind":"ConfigMap","metadata":{"annotations":{},"name":"large","namespace":"default"}}` + "\n"
		room   = 256<<10 - len("kubectl.kubernetes.io/last-applied-configuration") - len(copied)
	)
	configMap := func(padding int, annotations string) string {
		return manifestFile(t, fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: large, namespace: default, annotations: {%s}}\ndata: {a: <%s}",
			annotations, strings.Repeat("x", padding)))
	}
	fits, tooLarge := configMap(room, ""), configMap(room+1, "")
	harness.Must(t, holds(fmt.Sprint(b.applyFile(t, tooLarge)), "metadata.annotations: Too long"))
	finding := b.foresees(t, tooLarge, rule, diagnose.Error, "262145 bytes")
	harness.Must(t, holds(finding.Remedy[0].Snippet, "ServerSideApply=true"))
	if examine(t, nil, "--offline", "-f", tooLarge).check(rule).Status != diagnose.Found {
		t.Error("it was not found offline")
	}

	harness.Must(t, b.applyFile(t, fits, "--dry-run=server"))
	b.passes(t, fits, rule)
	b.passes(t, tooLarge, rule, "--server-side")
	remedied := configMap(room+1, "argocd.argoproj.io/sync-options: ServerSideApply=true")
	b.passes(t, remedied, rule)
	harness.Must(t, b.applyFile(t, remedied, "--server-side"))
}

func (b *bed) testStoredVersionDropped(t *testing.T) {
	const rule, group = "stored-version-dropped", "stored.example.com"
	release := func(versions ...string) string {
		return manifestFile(t, crdDocument(t, crdgen.Simple(group, "Widget", versions...)))
	}
	widget := func(version string, size int) string {
		return manifestFile(t, fmt.Sprintf("{apiVersion: %s/%s, kind: Widget, metadata: {name: w}, spec: {size: %d}}", group, version, size))
	}
	harness.Must(t, b.InstallCRDs(t.Context(), crdgen.Simple(group, "Widget", "v1beta1", "v1", "v1alpha1")))
	harness.Must(t, b.applyFile(t, widget("v1beta1", 1), "--server-side", "--field-manager=old"))

	// Nothing was ever stored or written in v1alpha1.
	b.passes(t, release("v1", "v1beta1"), rule)
	harness.Must(t, b.applyFile(t, release("v1", "v1beta1"), "--dry-run=server"))

	upgrade := release("v1")
	harness.Must(t, holds(fmt.Sprint(b.applyFile(t, upgrade)), "status.storedVersions[0]: Invalid value"))
	finding := b.foresees(t, upgrade, rule, diagnose.Error, "v1beta1 is in the live CRD's status.storedVersions", "managedFields", "Widget default/w")
	b.paste(t, ".", finding)
	b.passes(t, upgrade, rule)
	harness.Must(t, b.applyFile(t, upgrade))
	harness.Must(t, b.applyFile(t, widget("v1", 2), "--server-side", "--force-conflicts"))

	// A version that was never stored breaks the objects that were applied in it, once the CRD has gone through.
	harness.Must(t, b.applyFile(t, release("v1", "v1alpha2")))
	harness.Eventually(t, "an apply in v1alpha2", func() error {
		return b.applyFile(t, widget("v1alpha2", 2), "--server-side", "--field-manager=old")
	})
	if finding := b.foresees(t, upgrade, rule, diagnose.Error, "v1alpha2 is in the managedFields"); slices.ContainsFunc(finding.Evidence, func(line string) bool {
		return strings.Contains(line, "storedVersions")
	}) {
		t.Errorf("v1alpha2 was never stored, yet: %v", finding.Evidence)
	}
	harness.Must(t, b.applyFile(t, upgrade))
	failsWith(t, "request to convert CR to an invalid group/version", func() error {
		return b.applyFile(t, widget("v1", 3), "--server-side", "--force-conflicts", "--dry-run=server")
	})
}

func (b *bed) testUnknownKind(t *testing.T) {
	const (
		rule   = "unknown-kind"
		gadget = "{apiVersion: unknown.example.com/v1, kind: Gadget, metadata: {name: g}}"
	)
	alone := manifestFile(t, gadget)
	harness.Must(t, holds(fmt.Sprint(b.applyFile(t, alone)), `no matches for kind "Gadget"`))
	if finding := b.foresees(t, alone, rule, diagnose.Error); finding.Objects[0].Name != "g" {
		t.Errorf("it names %v", finding.Objects)
	}
	if check := examine(t, nil, "--offline", "-f", alone).check(rule); check.Status != diagnose.Skipped {
		t.Errorf("offline: %+v", check)
	}

	crd := crdgen.Simple("unknown.example.com", "Gadget")
	b.passes(t, manifestFile(t, gadget, crdDocument(t, crd)), rule)
	harness.Must(t, b.InstallCRDs(t.Context(), crd))
	harness.Must(t, b.applyFile(t, alone))
	b.passes(t, alone, rule)

	otherVersion := manifestFile(t, strings.Replace(gadget, "/v1", "/v2", 1))
	harness.Must(t, holds(fmt.Sprint(b.applyFile(t, otherVersion)), `no matches for kind "Gadget"`))
	b.foresees(t, otherVersion, rule, diagnose.Error, "Gadget in unknown.example.com/v1")
}

func (b *bed) testUndeclaredField(t *testing.T) {
	const (
		rule   = "undeclared-field"
		thing  = "{apiVersion: fields.example.com/v1, kind: Thing, metadata: {name: t}, spec: {size: 1, colour: red}}"
		server = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: d, labels: {any: thing}}, spec: {selector: {matchLabels: {a: b}}, " +
			"template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {limits: {cpu: 1}}, %s: [{containerPort: 80}]}]}}}}"
	)
	refuses := func(file string) {
		t.Helper()
		harness.Must(t, holds(fmt.Sprint(b.applyFile(t, file, "--server-side", "--dry-run=server")), "field not declared in schema"))
	}
	misspelt, sound := manifestFile(t, fmt.Sprintf(server, "port")), manifestFile(t, fmt.Sprintf(server, "ports"))
	refuses(misspelt)
	b.foresees(t, misspelt, rule, diagnose.Error, ".spec.template.spec.containers[0].port is not in the live schema")
	harness.Must(t, b.applyFile(t, sound, "--server-side"))
	b.passes(t, sound, rule)

	crd := crdgen.Simple("fields.example.com", "Thing")
	published := func(field string) {
		harness.Eventually(t, field+" in OpenAPI v3", func() error {
			reply, err := harness.Get(t.Context(), b.admin, "/openapi/v3/apis/fields.example.com/v1")
			if err != nil {
				return err
			}
			return holds(string(reply.Body), `"`+field+`":`)
		})
	}
	harness.Must(t, b.InstallCRDs(t.Context(), crd))
	published("size")
	alone := manifestFile(t, thing)
	refuses(alone)
	b.foresees(t, alone, rule, diagnose.Error, ".spec.colour is not in the live schema, and no CRD among the manifests adds it")

	crd = crdgen.Simple("fields.example.com", "Thing")
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties["colour"] = apiextensionsv1.JSONSchemaProps{Type: "string"}
	together := manifestFile(t, crdDocument(t, crd), thing)
	harness.Must(t, holds(fmt.Sprint(b.applyFile(t, together, "--server-side", "--force-conflicts", "--dry-run=server")), ".spec.colour: field not declared in schema"))
	b.foresees(t, together, rule, diagnose.Warning, ".spec.colour is not in the live schema, but the CRD at "+together+":1 adds it")

	harness.Must(t, b.applyFile(t, manifestFile(t, crdDocument(t, crd))))
	published("colour")
	harness.Must(t, b.applyFile(t, alone, "--server-side"))
	b.passes(t, together, rule)
}
