package adopt_test

import (
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// alertsFindTheirPrometheus needs an API server, because Helm looks the selectors up there.
func (r *release) alertsFindTheirPrometheus(t *testing.T) {
	for kind, plural := range map[string]string{"Prometheus": "prometheuses", "ServiceMonitor": "servicemonitors", "PrometheusRule": "prometheusrules"} {
		crd := crdgen.Simple("monitoring.coreos.com", kind)
		crd.Name, crd.Spec.Names.Plural = plural+"."+crd.Spec.Group, plural
		crd.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}
		harness.Must(t, r.InstallCRDs(t.Context(), crd))
	}
	apply(t, r.Cluster, `{apiVersion: monitoring.coreos.com/v1, kind: Prometheus, metadata: {name: a, namespace: default}, spec: {ruleSelector: {}}}
---
{apiVersion: monitoring.coreos.com/v1, kind: Prometheus, metadata: {name: b, namespace: default},
 spec: {serviceMonitorSelector: {matchLabels: {selected: monitors}}, ruleSelector: {matchLabels: {selected: rules}}}}`)

	chart, err := harness.Chart()
	harness.Must(t, err)
	output, err := harness.Helm(t.Context(), r.Config(r.Admin), "template", "monitored", chart, "--validate", "--dry-run=server")
	harness.Must(t, err)
	objects, err := harness.ParseObjects(output.Stdout)
	harness.Must(t, err)
	got := map[string]string{}
	for _, object := range objects {
		got[object.GetKind()] = object.GetLabels()["selected"]
	}
	if got["ServiceMonitor"] != "monitors" || got["PrometheusRule"] != "rules" {
		t.Errorf("the label that Prometheus selects by is %v", got)
	}
}
