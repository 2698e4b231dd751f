package manifest

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"breakwater.dev/breakwater/internal/diagnose"
)

// foreseen returns each finding as "severity rule: evidence", for a cluster that has only the kinds of these tests' CRDs and ConfigMaps.
func foreseen(t *testing.T, documents ...string) string {
	t.Helper()
	state, _, err := Plan(strings.NewReader(strings.Join(documents, "\n---\n")), "-")
	if err != nil {
		t.Fatal(err)
	}
	state.Coverage.Read(diagnose.InputManifests, diagnose.InputKinds, diagnose.InputFields)
	state.Plan.LiveKinds = sets.New(schema.FromAPIVersionAndKind("v1", "ConfigMap"), schema.FromAPIVersionAndKind("apiextensions.k8s.io/v1", "CustomResourceDefinition"))
	state.Plan.SilentAPIs = sets.New(schema.GroupVersion{Group: "dead", Version: "v1"})
	var lines []string
	for _, finding := range diagnose.Run(state).Findings {
		lines = append(lines, fmt.Sprintf("%s %s: %s", finding.Severity, finding.Rule, strings.Join(finding.Evidence, "; ")))
	}
	return strings.Join(lines, "\n")
}

func TestWhatASyncWouldRefuse(t *testing.T) {
	const crd = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.g}, spec: {group: g, names: {kind: Thing}, versions: [
  {name: v0, served: false},
  {name: v1, served: true, schema: {openAPIV3Schema: {type: object, properties: {metadata: {type: object, properties: {name: {type: string}}}, spec: {type: object, properties: {
    list: {type: array, items: {type: object, properties: {name: {type: string}}}},
    map: {type: object, additionalProperties: {type: object, properties: {name: {type: string}}}},
    open: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {closed: {type: object, properties: {name: {type: string}}}}},
    embedded: {type: object, x-kubernetes-embedded-resource: true, properties: {spec: {type: string}}}}}}}}}]}}`
	thing := func(rest string) string {
		return "{apiVersion: g/v1, kind: Thing, metadata: {name: t, labels: {a: b}}, " + rest + "}"
	}
	annotated := func(apiVersion, kind, annotations, rest string) string {
		return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: a, annotations: {%s}}, %s}", apiVersion, kind, annotations, rest)
	}
	const options = diagnose.SyncOptionsAnnotation + ": "
	large := strings.Repeat("x", 256<<10)
	for name, c := range map[string]struct{ manifest, want string }{
		"declared fields":            {thing("spec: {list: [{name: a}], map: {any: {name: a}}, open: {any: {thing: 1}}, embedded: {kind: K, metadata: {name: a}}}"), ""},
		"a field of an item":         {thing("spec: {list: [{name: a}, {nick: b}]}"), "error undeclared-field: .spec.list[1].nick is not in the schema of the CRD at stdin:1"},
		"a field of a map's value":   {thing("spec: {map: {any: {nick: b}}}"), "error undeclared-field: .spec.map.any.nick "},
		"a field below an open one":  {thing("spec: {open: {closed: {nick: null}}}"), "error undeclared-field: .spec.open.closed.nick "},
		"a value of another type":    {thing("spec: {list: {a: b}, map: [{a: b}]}"), ""},
		"a field of a hook":          {annotated("g/v1", "Thing", "helm.sh/hook: pre-delete", "sepc: {}"), "warning undeclared-field: .sepc "},
		"a file that SOPS encrypted": {thing("sops: {mac: a}"), ""},

		"a version that is not served": {annotated("g/v0", "Thing", "", ""), "error unknown-kind: Its CRD at stdin:1 serves only: v1"},
		"a miscased kind":              {annotated("v1", "Configmap", "", ""), "error unknown-kind: It is not in the cluster's discovery, and no CRD among the manifests defines it; The cluster has: ConfigMap in v1"},
		"a kind that is to come":       {annotated("h/v1", "Other", options+"SkipDryRunOnMissingResource=true", ""), "info unknown-kind"},
		"a kind of a dead API":         {annotated("dead/v1", "Other", "", ""), ""},
		"a kustomization":              {"{apiVersion: kustomize.config.k8s.io/v1beta1, kind: Kustomization}", ""},
		"a chart's test":               {annotated("h/v1", "Other", "helm.sh/hook: test", ""), ""},

		"a large object":       {annotated("v1", "ConfigMap", "", "data: {a: "+large+"}"), "error too-large-to-apply: Client-side"},
		"one that is escaped":  {annotated("v1", "ConfigMap", "", "data: {a: "+strings.Repeat("<", 50_000)+"}"), "error too-large-to-apply: Client-side"},
		"one that is replaced": {annotated("v1", "ConfigMap", options+"'Prune=false, Replace=true'", "data: {a: "+large+"}"), ""},
		"a saved copy":         {annotated("v1", "ConfigMap", "kubectl.kubernetes.io/last-applied-configuration: "+large, ""), ""},
		"a large annotation":   {annotated("v1", "ConfigMap", options+"ServerSideApply=true, a: "+large, ""), "error too-large-to-apply: They have"},
	} {
		if got := foreseen(t, crd, c.manifest); !strings.HasPrefix(got, c.want) || strings.Contains(got, "\n") || c.want == "" && got != "" {
			t.Errorf("%s: want %q, got %q", name, c.want, got)
		}
	}
}

func TestAShapeHoldsNoValue(t *testing.T) {
	shape, err := object{json: []byte(`{"data": {"password": "secret", "empty": {}}, "list": [1, "two", [true], {"a": null}]}`)}.shape()
	if want := `{"data":{"password":null,"empty":{}},"list":[null,null,[null],{"a":null}]}` + "\n"; shape != want || err != nil {
		t.Errorf("got %s, %v", shape, err)
	}
}

func TestAPlaceholderBundle(t *testing.T) {
	webhook := "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: admission}, " +
		"webhooks: [{name: w, clientConfig: {service: {name: s}, caBundle: " + strings.Repeat("abcd", 30) + "}, rules: [{resources: [rules]}]}]}"
	const role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: r}, rules: [{resources: [validatingwebhookconfigurations], verbs: [patch], resourceNames: [%s]}]}"
	for writable, want := range map[string]string{"admission": "warning webhook-certificate", "other": "error webhook-certificate"} {
		if got := foreseen(t, webhook, fmt.Sprintf(role, writable)); !strings.Contains(got, want) || strings.Count(got, "webhook-certificate") != 1 {
			t.Errorf("with a role for %s: want %q, got %q", writable, want, got)
		}
	}
}
