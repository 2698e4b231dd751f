package diagnose

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"slices"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// webhookOnPods is a fail-closed webhook on pods that runs in a namespace of its
// own name, with some more fields in YAML.
func webhookOnPods(t *testing.T, name, more string) Webhook {
	t.Helper()
	var config admissionv1.ValidatingWebhookConfiguration
	if err := yaml.UnmarshalStrict([]byte(`
metadata: {name: `+name+`}
webhooks:
- name: `+name+`
  clientConfig: {service: {namespace: `+name+`, name: hook}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  `+more), &config); err != nil {
		t.Fatal(err)
	}
	return SummarizeValidating(&config)[0]
}

func TestWebhooksThatBlockEachOther(t *testing.T) {
	exempting := func(name, namespaces string) Webhook {
		return webhookOnPods(t, name, `namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [`+namespaces+`]}]}`)
	}
	state := fullyRead(State{Webhooks: []Webhook{exempting("a", "a"), exempting("b", "b")}})
	_, findings := webhookSelfBlocking.run(state)
	if len(findings) != 2 {
		t.Fatalf("want a finding for each, got %+v", findings)
	}
	if got, want := findings[0].Remedy[0].Text[:22], "Exempt the namespace b"; got != want {
		t.Errorf("want %q, got %q", want, got)
	}
	state.Webhooks[0] = exempting("a", "a, b")
	expect(t, webhookSelfBlocking, state, "passed")

	// Whether a admits b's pods hangs on a label that is not known.
	state.Webhooks[0] = exempting("a", "a")
	selector := state.Webhooks[0].Match.NamespaceSelector
	selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: "ignore", Operator: metav1.LabelSelectorOpDoesNotExist})
	state.Coverage = Coverage{}
	state.Coverage.Read(InputWebhooks)
	state.Coverage.Skip("offline", InputNamespaces)
	expect(t, webhookSelfBlocking, state, "not-checked")
	state.Webhooks[1] = exempting("b", "a, b")
	expect(t, webhookSelfBlocking, state, "passed")
}

func TestSelfBlockingDoesNotGuess(t *testing.T) {
	for more, want := range map[string]string{
		``: "error",
		`namespaceSelector: {matchLabels: {team: a}}`:                                              "not-checked",
		`namespaceSelector: {matchLabels: {team: a, kubernetes.io/metadata.name: other}}`:          "passed",
		`objectSelector: {matchLabels: {app: hook}}`:                                               "error",
		`objectSelector: {matchExpressions: [{key: tier, operator: DoesNotExist}]}`:                "not-checked",
		`matchConditions: [{name: c, expression: "request.namespace != 'a'"}]`:                     "passed",
		`matchConditions: [{name: c, expression: "has(object.metadata.annotations)"}]`:             "not-checked",
		`matchConditions: [{name: c, expression: "!authorizer.path('/').check('get').allowed()"}]`: "not-checked",
		`matchConditions: [{name: c, expression: "("}]`:                                            "not-checked",
		`matchConditions: [{name: c, expression: "("}, {name: d, expression: "false"}]`:            "passed",
	} {
		t.Run(more, func(t *testing.T) {
			state := &State{
				Webhooks: []Webhook{webhookOnPods(t, "a", more)},
				Services: []Service{{Object: Object{Namespace: "a", Name: "hook"}, Selector: "app=hook"}},
			}
			state.Coverage.Read(InputWebhooks)
			state.Coverage.Skip("offline", InputNamespaces)
			expect(t, webhookSelfBlocking, state, want)
		})
	}
}

func TestWebhookUnreachable(t *testing.T) {
	state := fullyRead(State{Webhooks: []Webhook{webhookOnPods(t, "a", "")}})
	expect(t, webhookUnreachable, state, "error")
	state.Webhooks[0].FailsClosed = false
	expect(t, webhookUnreachable, state, "warning")

	state.Services = []Service{{Object: Object{Namespace: "a", Name: "hook"}, Ports: []int32{8443}, Ready: true}}
	expect(t, webhookUnreachable, state, "warning")
	state.Services[0].Ports = []int32{443}
	expect(t, webhookUnreachable, state, "passed")

	// A Service that could not be read is not a missing one.
	state.Services = nil
	state.Coverage.Miss(InputServices, "forbidden")
	expect(t, webhookUnreachable, state, "not-checked")
}

func TestWebhookCertificate(t *testing.T) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	validDays := func(from, to int) []byte {
		const day = 24 * time.Hour
		template := &x509.Certificate{SerialNumber: big.NewInt(1), NotBefore: now().Add(time.Duration(from) * day), NotAfter: now().Add(time.Duration(to) * day)}
		der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
		if err != nil {
			t.Fatal(err)
		}
		return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	}
	const about = ": The caBundle of the webhook a "
	for name, c := range map[string]struct {
		edit func(*Webhook)
		want string
	}{
		"expiring":         {func(w *Webhook) { w.Target.CABundle = validDays(-360, 5) }, "warning" + about + "expires soon"},
		"short-lived":      {func(w *Webhook) { w.Target.CABundle = validDays(-2, 5) }, "passed"},
		"with a successor": {func(w *Webhook) { w.Target.CABundle = slices.Concat(validDays(-360, 5), validDays(1, 360)) }, "passed"},
		"premature":        {func(w *Webhook) { w.Target.CABundle = validDays(1, 360) }, "error" + about + "is not valid yet"},
		"injection failed": {func(w *Webhook) { w.Target.Injected = true }, "error" + about + "is empty"},
		"public URL":       {func(w *Webhook) { w.Target.Service = nil }, "passed"},
		"fails open":       {func(w *Webhook) { w.FailsClosed = false }, "warning"},
		"planned":          {func(w *Webhook) { w.Configuration.File = "f:1" }, "warning"},
		"to be injected": {func(w *Webhook) {
			w.Configuration.File, w.Target.Injected, w.Target.CABundle = "f:1", true, []byte(`\n`)
		}, "passed"},
	} {
		t.Run(name, func(t *testing.T) {
			webhook := webhookOnPods(t, "a", "")
			c.edit(&webhook)
			expect(t, webhookCertificate, fullyRead(State{Webhooks: []Webhook{webhook}}), c.want)
		})
	}
}

func TestWebhookBlocksSystemPods(t *testing.T) {
	for more, want := range map[string]string{
		``:                      "warning",
		`failurePolicy: Ignore`: "passed",
		`namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}]}`: "passed",
		`objectSelector: {matchLabels: {inject: "true"}}`:                                                                     "passed",
		`objectSelector: {matchLabels: {app: network}}`:                                                                       "warning",
		`matchConditions: [{name: c, expression: "request.namespace != 'kube-system'"}]`:                                      "passed",
	} {
		t.Run(more, func(t *testing.T) {
			network := SummarizeWorkload(Object{Kind: "DaemonSet", Namespace: "kube-system", Name: "cni"},
				&corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "network"}}})
			state := fullyRead(State{
				Webhooks: []Webhook{webhookOnPods(t, "a", more)}, Workloads: []Workload{network},
				Services: []Service{{Object: Object{Namespace: "a", Name: "hook"}, Ports: []int32{443}, Ready: true}},
			})
			expect(t, webhookBlocksSystemPods, state, want)
			if state.Services[0].Ready = false; want == "warning" {
				expect(t, webhookBlocksSystemPods, state, "error")
			}
		})
	}
}

func TestAFailedCallNamesTheCertificate(t *testing.T) {
	webhook := webhookOnPods(t, "a", "")
	webhook.Target.Service = nil
	for cause, want := range map[string]string{
		"x509: certificate signed by unknown authority": "error: The caBundle of the webhook a is of the wrong CA",
		"x509: certificate is valid for b, not a":       "error: The API server refuses the certificate",
		"connection refused":                            "passed",
	} {
		state := fullyRead(State{Webhooks: []Webhook{webhook}, Observed: Observed{WebhookFailures: []WebhookFailure{{Webhook: "a", Cause: cause, Last: now()}}}})
		expect(t, webhookCertificate, state, want)
		state.Webhooks[0].Target.Changed = now().Add(time.Second)
		expect(t, webhookCertificate, state, "passed")
	}
}
