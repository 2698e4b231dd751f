// Package manifests_test checks the chart as text. test/adopt installs it.
package manifests_test

import (
	"flag"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"breakwater.dev/breakwater/test/harness"
)

var update = flag.Bool("update", false, "rewrite the chart's appVersion and the files in plain")

const everything = "--set=apiService.enabled=true,networkPolicy.enabled=true,flowSchema.enabled=true," +
	"serviceMonitor.enabled=true,alerts.enabled=true,dashboard.enabled=true,protectKeptPolicy.enabled=true"

func render(t *testing.T, flags ...string) string {
	t.Helper()
	rendered, err := harness.RenderChart(t.Context(), flags...)
	harness.Must(t, err)
	return rendered
}

func byKind(t *testing.T, manifests string) map[string]*unstructured.Unstructured {
	t.Helper()
	objects, err := harness.ParseObjects(manifests)
	harness.Must(t, err)
	kinds := map[string]*unstructured.Unstructured{}
	for _, object := range objects {
		kinds[object.GetKind()] = object
	}
	return kinds
}

func TestPlainYAMLIsCurrent(t *testing.T) {
	checkAppVersion(t)
	// Helm's versions differ in these comments and in blank lines.
	noise := regexp.MustCompile(`(?m)^(# Source: .*)?\n`)
	// The hold has a file of its own, since Kubernetes 1.29 cannot take it.
	for path, flag := range map[string]string{"plain/breakwater.yaml": "--set=hold.enabled=false", "plain/hold.yaml": "--show-only=templates/hold.yaml"} {
		want := "# Made from ../chart by \"make update-generated\". Do not edit.\n" + noise.ReplaceAllString(render(t, flag), "")
		if *update {
			harness.Must(t, os.WriteFile(path, []byte(want), 0o644))
		}
		got, err := os.ReadFile(path)
		harness.Must(t, err)
		if diff := cmp.Diff(want, string(got)); diff != "" {
			t.Errorf("%s is out of date; run \"make update-generated\":\n%s", path, diff)
		}
	}
}

func TestKustomizeBuildsWithNoOperatorsKinds(t *testing.T) {
	output, err := harness.Kubectl(t.Context(), nil, "kustomize", "plain")
	harness.Must(t, err)
	kinds := byKind(t, output.Stdout)
	if kinds["Deployment"] == nil || kinds["Namespace"] == nil {
		t.Fatalf("it built only %v", slices.Sorted(maps.Keys(kinds)))
	}
	for kind, object := range kinds {
		if !scheme.Scheme.Recognizes(object.GroupVersionKind()) {
			t.Errorf("%s is not built into Kubernetes", kind)
		}
	}
}

func TestRendersAreTheSameBytes(t *testing.T) {
	if diff := cmp.Diff(render(t, everything), render(t, everything)); diff != "" {
		t.Error(diff)
	}
}

func TestMonitoringFilesAreIncluded(t *testing.T) {
	kinds := byKind(t, render(t, everything))
	groups, _, _ := unstructured.NestedSlice(kinds["PrometheusRule"].Object, "spec", "groups")
	dashboard, _, _ := unstructured.NestedString(kinds["ConfigMap"].Object, "data", "breakwater.json")
	file, err := os.ReadFile("chart/files/dashboard.json")
	harness.Must(t, err)
	if len(groups) == 0 || strings.TrimSpace(dashboard) != strings.TrimSpace(string(file)) {
		t.Errorf("%d groups of alerts, and a dashboard of %d bytes where the file has %d", len(groups), len(dashboard), len(file))
	}
}

func TestModesGetOnlyWhatTheyNeed(t *testing.T) {
	for _, test := range []struct {
		set        string
		has, lacks []string
	}{
		{
			set:   "upstream.kubeconfigSecret=prod",
			has:   []string{"--kubeconfig=", "--ca-secret-in-cluster", `secretName: "prod"`},
			lacks: []string{"customresourcedefinitions", "kubernetes.default.svc"},
		},
		{
			set:   "replicas=2",
			has:   []string{"appProtocol: tcp"},
			lacks: []string{"--argocd-namespace", "sessionAffinity", "-fleet", "kind: NetworkPolicy", "monitoring.coreos.com", "--clusters-dir"},
		},
		{
			set: "fleet.argocdNamespace=gitops",
			has: []string{
				"--argocd-namespace=gitops", "sessionAffinity: ClientIP", `metadata.name: "gitops"`,
				"kind: Role\nmetadata:\n  name: breakwater-fleet\n  namespace: \"gitops\"", "resources: [secrets]\n    verbs: [list, watch]",
			},
			lacks: []string{"patch", "--refresh-recovered", "--examine-interval", "argocd-cm"},
		},
		{
			set: "fleet.argocdNamespace=gitops,fleet.examineInterval=15m",
			has: []string{"--examine-interval=15m", "resources: [configmaps]\n    resourceNames: [argocd-cm]\n    verbs: [get]"},
		},
		{
			set: "fleet.argocdNamespace=gitops,fleet.refreshRecovered=true,fleet.clusterSelector=env=prod",
			has: []string{"--refresh-recovered", "--cluster-selector=env=prod", "resources: [secrets]\n    verbs: [list, watch, patch]"},
		},
		{
			set:   "fleet.argocdNamespace=gitops,networkPolicy.enabled=false,service.type=LoadBalancer",
			lacks: []string{"kind: NetworkPolicy"},
		},
		{
			set: "fleet.kubeconfigsSecret=clusters",
			has: []string{
				"--clusters-dir=/etc/breakwater/clusters", "{name: clusters, mountPath: /etc/breakwater/clusters,", `secretName: "clusters"`,
				"kind: NetworkPolicy", "sessionAffinity: ClientIP",
			},
			lacks: []string{"--argocd-namespace", "-fleet"},
		},
		{
			set:   "accountOnly=true",
			has:   []string{"kind: ClusterRoleBinding", "service-account-token"},
			lacks: []string{"kind: Deployment", "kind: Service\n", "resources: [secrets]"},
		},
		{
			set:   "tls.existingSecret=mine,apiService.enabled=true",
			has:   []string{"--tls-cert-file=", "--tls-ca-file=", `ca-secret: "mine"`},
			lacks: []string{"kind: APIService", "--ca-secret", "resources: [secrets]"},
		},
		{
			set:   "tls.certManager.enabled=true,tls.certManager.issuerRef.name=ca,tls.extraNames={10.96.0.1}",
			has:   []string{"ipAddresses:\n    - 10.96.0.1", `secretName: "breakwater-tls"`},
			lacks: []string{"resources: [secrets]"},
		},
	} {
		rendered := render(t, "--set="+test.set)
		for _, text := range slices.Concat(test.has, test.lacks) {
			if got, want := strings.Contains(rendered, text), slices.Contains(test.has, text); got != want {
				t.Errorf("%s: holds %q: %v, want %v", test.set, text, got, want)
			}
		}
	}
}

func TestAFleetAdmitsItsAgentsAndAnyScraper(t *testing.T) {
	var policy networkingv1.NetworkPolicy
	rendered := byKind(t, render(t, "--set=fleet.argocdNamespace=gitops"))["NetworkPolicy"]
	if rendered == nil {
		t.Fatal("there is no NetworkPolicy")
	}
	harness.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(rendered.Object, &policy))
	admits := func(namespace, port string) bool {
		return slices.ContainsFunc(policy.Spec.Ingress, func(rule networkingv1.NetworkPolicyIngressRule) bool {
			return slices.ContainsFunc(rule.Ports, func(p networkingv1.NetworkPolicyPort) bool { return p.Port.StrVal == port }) &&
				(len(rule.From) == 0 || slices.ContainsFunc(rule.From, func(peer networkingv1.NetworkPolicyPeer) bool {
					selector, err := metav1.LabelSelectorAsSelector(peer.NamespaceSelector)
					harness.Must(t, err)
					return selector.Matches(labels.Set{corev1.LabelMetadataName: namespace})
				}))
		})
	}
	for namespace, want := range map[string]bool{"gitops": true, "flux-system": true, "tenant": false} {
		if admits(namespace, "https") != want || admits(namespace, "proxy") != want || !admits(namespace, "metrics") {
			t.Errorf("%s should reach the metrics, and the other ports: %v. The rules are %v", namespace, want, policy.Spec.Ingress)
		}
	}
}

func TestMonitoringFollowsTheOperator(t *testing.T) {
	const (
		monitors = "--api-versions=monitoring.coreos.com/v1/ServiceMonitor"
		rules    = "--api-versions=monitoring.coreos.com/v1/PrometheusRule"
	)
	for _, test := range []struct {
		flags           []string
		monitor, alerts bool
	}{
		{[]string{monitors, rules}, true, true},
		{[]string{monitors}, true, false},
		{[]string{monitors, rules, "--set=alerts.enabled=false"}, true, false},
		{[]string{monitors, rules, "--set=serviceMonitor.enabled=false"}, false, false},
		{[]string{monitors, rules, "--set=accountOnly=true"}, false, false},
	} {
		kinds := byKind(t, render(t, test.flags...))
		if (kinds["ServiceMonitor"] != nil) != test.monitor || (kinds["PrometheusRule"] != nil) != test.alerts {
			t.Errorf("%v gives %v", test.flags, slices.Sorted(maps.Keys(kinds)))
		}
	}
	if !strings.Contains(render(t, monitors, "--set=serviceMonitor.honorLabels=true"), "honorLabels: true") {
		t.Error("serviceMonitor.honorLabels has no effect")
	}
}

func TestBadValuesAreNamed(t *testing.T) {
	for set, want := range map[string]string{
		"replicaCount=3": "replicaCount",
		"apiService.enabled=true,upstream.kubeconfigSecret=prod": "the cluster that it fronts",
		"tls.certManager.enabled=true":                           "issuerRef.name",
		"fleet.examineInterval=15m":                              "needs fleet.argocdNamespace",
		"fleet.refreshRecovered=true":                            "need fleet.argocdNamespace",
		"fleet.argocdNamespace=argocd,accountOnly=true":          "goes with neither",
		"fleet.argocdNamespace=argocd,fleet.kubeconfigsSecret=a": "goes with neither",
		"fleet.argocdNamespace=argocd,service.type=NodePort":     "would cut off",
		"networkPolicy.enabled=yes":                              "networkPolicy",
		"shutdown.delaySeconds=90":                               "gracePeriodSeconds",
	} {
		if _, err := harness.RenderChart(t.Context(), "--set="+set); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", set, err, want)
		}
	}
}
