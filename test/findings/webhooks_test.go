package findings

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

func allowAll(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	return &admissionv1.AdmissionResponse{Allowed: true}
}

// guardConfigMaps sends the ConfigMaps of a new namespace to a webhook, and
// returns an action that needs it.
func (b *bed) guardConfigMaps(t testing.TB, name string, client registrationv1.WebhookClientConfig) func(*rest.Config) error {
	t.Helper()
	harness.Must(t, b.EnsureNamespace(t.Context(), name))
	config := parse[registrationv1.ValidatingWebhookConfiguration](t, `
metadata: {name: %[1]s}
webhooks:
- name: %[1]s.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]`, name)
	config.Webhooks[0].ClientConfig = client
	harness.Must(t, created(b.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(t.Context(), config, metav1.CreateOptions{})))
	return func(through *rest.Config) error {
		reply, err := harness.Do(t.Context(), through, http.MethodPost, "/api/v1/namespaces/"+name+"/configmaps?dryRun=All",
			[]byte(`{"metadata":{"name":"probe"}}`), "Content-Type", "application/json")
		return errors.Join(err, reply.Expect(http.StatusCreated))
	}
}

func webhookFinding(rule, name string) string {
	return fmt.Sprintf("%s.validating.%[2]s.%[2]s.example.com", rule, name)
}

func (b *bed) testWebhookUnreachable(t *testing.T) {
	ctx := t.Context()
	webhook := backend.NewWebhook(t, backend.Admission(allowAll))
	client, err := webhook.Expose(ctx, b.Cluster, "default", "gone", corev1.ServiceTypeClusterIP)
	harness.Must(t, err)
	b.setReady(t, "default", "gone", true)
	write := b.guardConfigMaps(t, "gone", client)

	var hangUp atomic.Bool
	flaky := backend.NewWebhook(t, backend.Admission(func(request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		if hangUp.Load() {
			return nil
		}
		return allowAll(request)
	}))
	flakyWrite := b.guardConfigMaps(t, "flaky", flaky.ClientConfig())
	name, flakyName := webhookFinding("webhook-unreachable", "gone"), webhookFinding("webhook-unreachable", "flaky")
	b.quiet(t, name, flakyName)
	harness.Must(t, holds(strings.Join(b.examine(t).check("webhook-unreachable").Gaps, "\n"), "flaky.example.com has no endpoints to judge it by"))
	if calls := webhook.Calls() + flaky.Calls(); calls != 0 {
		t.Errorf("doctor caused %d calls to admission webhooks", calls)
	}

	// Only the server sees a webhook that has an address and drops calls.
	hangUp.Store(true)
	harness.Eventually(t, "the server to report failed calls", func() error {
		_ = flakyWrite(b.front.Config(b.Admin))
		findings, _ := b.served(ctx)
		return holds(strings.Join(findings[flakyName].Evidence, "\n"), "calls failed")
	})

	webhook.Stop()
	b.setReady(t, "default", "gone", false)
	failsWith(t, "failed calling webhook", func() error { return write(b.admin) })
	b.paste(t, ".", b.finds(t, name, diagnose.Error, "Service default/gone has no ready endpoints"))
	harness.Eventually(t, "writes to pass", func() error { return write(b.admin) })
	b.quiet(t, name)
}

func expiredCA(t *testing.T) []byte {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	harness.Must(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-48 * time.Hour), NotAfter: time.Now().Add(-24 * time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	harness.Must(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func (b *bed) testWebhookCertificate(t *testing.T) {
	webhook := backend.NewWebhook(t, backend.Admission(allowAll))
	client, err := webhook.Expose(t.Context(), b.Cluster, "default", "signed", corev1.ServiceTypeExternalName)
	harness.Must(t, err)
	dir := t.TempDir()
	write(t, dir, "ca.crt", string(webhook.CA()))

	client.CABundle = append(expiredCA(t), webhook.CA()...)
	rotating := b.guardConfigMaps(t, "rotating", client)
	faults := []struct {
		name, failure string
		bundle        []byte
		write         func(*rest.Config) error
	}{
		{name: "expired", failure: "x509:", bundle: expiredCA(t)},
		{name: "empty", failure: "x509:"},
		{name: "malformed", failure: "unable to parse bytes as PEM block", bundle: []byte("not a certificate")},
	}
	for i, fault := range faults {
		client.CABundle = fault.bundle
		faults[i].write = b.guardConfigMaps(t, fault.name, client)
		failsWith(t, fault.failure, func() error { return faults[i].write(b.admin) })
	}
	result := b.examine(t)
	names := []string{webhookFinding("webhook-certificate", "rotating")}
	harness.Must(t, rotating(b.admin))
	for _, fault := range faults {
		name := webhookFinding("webhook-certificate", fault.name)
		finding, _ := result.find(name)
		harness.Must(t, holds(string(finding.Severity)+" "+finding.Summary, "error ", " "+fault.name))
		b.serverFinds(t, name)
		b.paste(t, dir, finding)
		harness.Eventually(t, "writes to pass", func() error { return fault.write(b.admin) })
		names = append(names, name)
	}
	b.quiet(t, names...)
}

// testWebhookSelfBlocking takes the API server as the judge: the rule must fire
// exactly where it refuses the webhook's own pod.
func (b *bed) testWebhookSelfBlocking(t *testing.T) {
	ctx := t.Context()
	cases := []struct {
		name, webhook string
		blocks        bool
	}{
		{"plain", `{}`, true},
		{"wildcard", `{rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"], scope: Namespaced}]}`, true},
		{"pod-label", `{objectSelector: {matchLabels: {tier: policy}}}`, true},
		{"condition", `{matchConditions: [{name: c, expression: "object.spec.serviceAccountName != 'other'"}]}`, true},
		{"ignore", `{failurePolicy: Ignore}`, false},
		{"updates", `{rules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}]}`, false},
		{"exec", `{rules: [{apiGroups: [""], apiVersions: [v1], operations: ["*"], resources: [pods/exec]}]}`, false},
		{"cluster-scope", `{rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE], resources: [pods], scope: Cluster}]}`, false},
		{"exempt-namespace", `{namespaceSelector: {matchExpressions: [{key: team, operator: DoesNotExist}]}}`, false},
		{"exempt-pods", `{objectSelector: {matchExpressions: [{key: tier, operator: NotIn, values: [policy]}]}}`, false},
		{"exempt-user", `{matchConditions: [{name: c, expression: "!request.userInfo.username.startsWith('system:serviceaccount:kube-system:')"}]}`, false},
	}
	asController := rest.CopyConfig(b.admin)
	asController.Impersonate.UserName = "system:serviceaccount:kube-system:replicaset-controller"
	controller, err := kubernetes.NewForConfig(asController)
	harness.Must(t, err)
	template := parse[corev1.PodTemplateSpec](t, `{metadata: {name: own, labels: {app: hook, tier: policy}}, spec: {serviceAccountName: hook, containers: [{name: c, image: none}]}}`)
	createPod := func(namespace string) error {
		pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		return created(controller.CoreV1().Pods(namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}))
	}

	// The webhooks that block go last: once they bite, the API server knows them all.
	for i := range cases {
		c := cases[len(cases)-1-i]
		harness.Must(t, created(b.Client.CoreV1().Namespaces().Create(ctx, parse[corev1.Namespace](t, `metadata: {name: %s, labels: {team: policy}}`, c.name), metav1.CreateOptions{})))
		harness.Must(t, created(b.ServiceAccount(ctx, c.name, "hook")))
		service := parse[corev1.Service](t, `{metadata: {name: hook}, spec: {clusterIP: None, selector: {app: hook}, ports: [{port: 443}]}}`)
		harness.Must(t, created(b.Client.CoreV1().Services(c.name).Create(ctx, service, metav1.CreateOptions{})))
		deployment := parse[appsv1.Deployment](t, `{metadata: {name: hook}, spec: {selector: {matchLabels: {app: hook}}}}`)
		deployment.Spec.Template = *template
		harness.Must(t, created(b.Client.AppsV1().Deployments(c.name).Create(ctx, deployment, metav1.CreateOptions{})))

		config := parse[registrationv1.ValidatingWebhookConfiguration](t, `
metadata: {name: %[1]s}
webhooks:
- name: %[1]s.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: %[1]s, name: hook}}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]`, c.name)
		harness.Must(t, json.Unmarshal(*parse[json.RawMessage](t, "%s", c.webhook), &config.Webhooks[0]))
		harness.Must(t, created(b.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, config, metav1.CreateOptions{})))
	}
	for _, c := range cases {
		if c.blocks {
			failsWith(t, `failed calling webhook "`+c.name, func() error { return createPod(c.name) })
		} else if err := createPod(c.name); err != nil {
			t.Fatalf("%s was meant as a near miss: %v", c.name, err)
		}
	}

	result := b.examine(t)
	if gaps := result.check("webhook-self-blocking").Gaps; len(gaps) > 0 {
		t.Errorf("doctor knows the pod templates, yet leaves open: %v", gaps)
	}
	b.serverFinds(t, webhookFinding("webhook-self-blocking", "plain"))
	b.serverFinds(t, "not-checked.webhook-self-blocking", "pod-label.example.com", "condition.example.com")
	var names []string
	for _, c := range cases {
		name := webhookFinding("webhook-self-blocking", c.name)
		names = append(names, name)
		finding, found := result.find(name)
		if found != c.blocks {
			t.Errorf("%s: the API server blocks: %t; doctor finds: %t", c.name, c.blocks, found)
		}
		if found {
			b.paste(t, ".", finding)
			harness.Eventually(t, "the pod to pass", func() error { return createPod(c.name) })
		}
	}
	b.quiet(t, names...)
}

func (b *bed) testWebhookBlocksSystemPods(t *testing.T) {
	ctx := t.Context()
	webhook := backend.NewWebhook(t, backend.Admission(allowAll))
	webhook.Stop()
	register := func(name, selector string) string {
		config := webhook.Validating(name, "pods")
		config.Webhooks[0].NamespaceSelector = parse[metav1.LabelSelector](t, "%s", selector)
		configs := b.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
		harness.Must(t, created(configs.Create(ctx, config, metav1.CreateOptions{})))
		return webhookFinding("webhook-blocks-system-pods", name)
	}
	createPod := func() error {
		pod := parse[corev1.Pod](t, `{metadata: {name: dns}, spec: {containers: [{name: c, image: none}]}}`)
		return created(b.Client.CoreV1().Pods(metav1.NamespaceSystem).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}))
	}
	nearMiss := register("spares-system", `{matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: [kube-public]}]}`)
	name := register("takes-system", `{matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: [kube-public, kube-system]}]}`)
	failsWith(t, `failed calling webhook "takes-system`, createPod)

	b.paste(t, ".", b.finds(t, name, diagnose.Warning, "matches the namespace kube-system"))
	harness.Eventually(t, "the pod to pass", createPod)
	b.quiet(t, name, nearMiss)
}

func (b *bed) testWrongCA(t *testing.T) {
	ctx := t.Context()
	admission, conversion := backend.NewWebhook(t, backend.Admission(allowAll)), backend.NewWebhook(t, backend.Conversion())
	client := admission.ClientConfig()
	client.CABundle = b.Authority.PEM
	create := b.guardConfigMaps(t, "wrong-ca", client)
	name := webhookFinding("webhook-certificate", "wrong-ca")
	failsWith(t, "unknown authority", func() error { return create(b.admin) })
	// The bundle is sound in itself, so only a call shows the fault.
	b.quiet(t, name)
	harness.Eventually(t, "the server to name the bundle", func() error {
		_ = create(b.front.Config(b.Admin))
		findings, _ := b.served(ctx)
		return holds(fmt.Sprint(findings[name].Summary, findings[name].Evidence), "is of the wrong CA", "x509: certificate signed by unknown authority")
	})

	crd := crdgen.Simple("wrong-ca.example.com", "Widget", "v1beta1", "v1")
	client = conversion.ClientConfig()
	client.CABundle = b.Authority.PEM
	crd.Spec.Conversion = backend.ConvertWith(client)
	harness.Must(t, b.InstallCRDs(ctx, crd))
	b.create(t, crd, "stored-as-beta")
	list := func() error { return b.get(ctx, "/apis/wrong-ca.example.com/v1/widgets?limit=1") }
	failsWith(t, "unknown authority", list)
	finding := b.doctorFinds(t, "webhook-certificate.conversion."+crd.Name, diagnose.Error, "x509: certificate signed by unknown authority")
	dir := t.TempDir()
	write(t, dir, "ca.crt", string(conversion.CA()))
	b.paste(t, dir, finding)
	harness.Eventually(t, "the list to work", list)
}
