package findings

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// setReady gives a Service one endpoint, as the control plane has no controller
// to do so. Nothing dials the address, which is one reserved for documentation.
func (b *bed) setReady(t *testing.T, namespace, service string, ready bool) {
	t.Helper()
	slices := b.Client.DiscoveryV1().EndpointSlices(namespace)
	slice := parse[discoveryv1.EndpointSlice](t, `
metadata: {name: %[1]s, labels: {kubernetes.io/service-name: %[1]s}}
addressType: IPv4
endpoints: [{addresses: [192.0.2.1], conditions: {ready: %[2]t}}]`, service, ready)
	if created(slices.Update(t.Context(), slice, metav1.UpdateOptions{})) != nil {
		harness.Must(t, created(slices.Create(t.Context(), slice, metav1.CreateOptions{})))
	}
}

func (b *bed) testUnavailableAPIService(t *testing.T) {
	ctx := t.Context()
	server := b.register(t, backend.Options{Group: "mortal.example.com"})
	name := "unavailable-apiservice." + server.APIServiceName()
	b.quiet(t, name)
	b.kubectlShows(t, "get apisources", server.APIServiceName())

	server.Stop()
	harness.Must(t, server.WaitAvailable(ctx, false))
	failsWith(t, "503", func() error { return b.get(ctx, "/apis/mortal.example.com/v1") })
	finding := b.doctorFinds(t, name, diagnose.Error, "FailedDiscoveryCheck")
	b.serverFinds(t, name, "last known kinds")
	b.kubectlShows(t, "get apisources -l breakwater.dev/state=remembered", server.APIServiceName())

	b.paste(t, ".", finding)
	b.quiet(t, name)
}

func (b *bed) testUnlistableResource(t *testing.T) {
	ctx := t.Context()
	failing := b.register(t, backend.Options{Group: "failing.example.com"})
	hanging := b.register(t, backend.Options{Group: "hanging.example.com"})
	failingName, hangingName := "unlistable-resource."+failing.APIServiceName(), "unlistable-resource."+hanging.APIServiceName()
	b.quiet(t, failingName, hangingName)

	failing.SetListFault(backend.ListsFail)
	hanging.SetListFault(backend.ListsHang)
	failsWith(t, "500", func() error { return b.get(ctx, "/apis/failing.example.com/v1/reports") })
	failsWith(t, "deadline", func() error {
		brief, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		return b.get(brief, "/apis/hanging.example.com/v1/reports")
	})
	b.doctorFinds(t, hangingName, diagnose.Error, "no answer in")
	hanging.SetListFault(backend.ListsWork)
	finding := b.doctorFinds(t, failingName, diagnose.Error, "Listing reports.failing.example.com")

	// The server lists nothing itself: it learns from its callers' lists.
	harness.Eventually(t, "the server to name the resource", func() error {
		_, err := harness.Get(ctx, b.front.Config(b.Admin), "/apis/failing.example.com/v1/reports")
		findings, _ := b.served(ctx)
		return errors.Join(err, holds(findings[failingName].Summary, "cannot be listed"))
	})
	b.failLoad(t, "/apis/failing.example.com/v1/reports")
	b.kubectlShows(t, "get apisources -l breakwater.dev/state=withheld", failing.APIServiceName())

	b.paste(t, ".", finding)
	b.quiet(t, failingName, hangingName)
}

func (b *bed) testConversionWebhookDown(t *testing.T) {
	ctx := t.Context()
	webhook := backend.NewWebhook(t, backend.Conversion())
	config, err := webhook.Expose(ctx, b.Cluster, "default", "converter", corev1.ServiceTypeClusterIP)
	harness.Must(t, err)
	b.setReady(t, "default", "converter", true)
	crd := crdgen.Simple("converted.example.com", "Widget", "v1beta1", "v1")
	// The near miss has the same dead webhook, and no second version to convert to.
	single := crdgen.Simple("converted.example.com", "Single")
	crd.Spec.Conversion, single.Spec.Conversion = backend.ConvertWith(config), backend.ConvertWith(config)
	harness.Must(t, b.InstallCRDs(ctx, crd, single))
	b.create(t, crd, "stored-as-beta")
	name := "conversion-webhook-down." + crd.Name
	b.quiet(t, name)

	webhook.Stop()
	b.setReady(t, "default", "converter", false)
	failsWith(t, "conversion webhook for", func() error { return b.get(ctx, "/apis/converted.example.com/v1/widgets?limit=1") })
	finding := b.finds(t, name, diagnose.Error, "conversion webhook for", "no ready endpoints")

	b.paste(t, ".", finding)
	b.quiet(t, name, "conversion-webhook-down."+single.Name, "unlistable-resource.v1.converted.example.com")
	harness.Must(t, b.get(ctx, "/apis/converted.example.com/v1beta1/namespaces/default/widgets/stored-as-beta"))
}

// The webhook's pods are ready, and a firewall drops the API server's packets.
func (b *bed) testConversionWebhookHangs(t *testing.T) {
	ctx := t.Context()
	var hanging atomic.Bool
	healed, heal := context.WithCancel(ctx)
	defer heal()
	webhook := backend.NewWebhook(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if hanging.Load() {
			<-healed.Done()
		}
		backend.Conversion().ServeHTTP(w, r)
	}))
	crd := crdgen.Simple("hanging.example.com", "Widget", "v1beta1", "v1")
	crd.Spec.Conversion = backend.ConvertWith(webhook.ClientConfig())
	harness.Must(t, b.InstallCRDs(ctx, crd))
	b.create(t, crd, "stored-as-beta")
	name := "conversion-webhook-down." + crd.Name

	hanging.Store(true)
	calls := webhook.Calls()
	b.doctorFinds(t, name, diagnose.Error, "no answer in")
	if webhook.Calls() == calls {
		t.Error("the webhook was never called")
	}
	heal()
	b.doctorQuiet(t, name)
}

func (b *bed) testOrphanAPIService(t *testing.T) {
	ctx := t.Context()
	register := func(group string) string {
		api := parse[apiregistrationv1.APIService](t, `
metadata: {name: v1.%[1]s, annotations: {meta.helm.sh/release-name: old, meta.helm.sh/release-namespace: tools}}
spec: {group: %[1]s, version: v1, groupPriorityMinimum: 100, versionPriority: 100}`, group)
		harness.Must(t, created(b.Aggregator.ApiregistrationV1().APIServices().Create(ctx, api, metav1.CreateOptions{})))
		return "orphan-apiservice." + api.Name
	}
	// Some charts ship the APIService for their own CRDs.
	name, nearMiss := register("leftover.example.com"), register("shipped.example.com")
	harness.Must(t, b.InstallCRDs(ctx, crdgen.Simple("shipped.example.com", "Widget")))
	failsWith(t, "404", func() error { return b.get(ctx, "/apis/leftover.example.com/v1") })

	finding := b.finds(t, name, diagnose.Error, "no spec.service")
	served, err := b.served(ctx)
	harness.Must(t, err)
	if owner := "Helm release tools/old"; finding.Objects[0].Owner != owner || served[name].Objects[0].Owner != owner {
		t.Errorf("the owner is %+v for doctor, and %+v for the server", finding.Objects, served[name].Objects)
	}
	b.paste(t, ".", finding)
	b.quiet(t, name, nearMiss)
}

func (b *bed) testSlowDiscovery(t *testing.T) {
	slow, brisk := b.register(t, backend.Options{Group: "slow.example.com"}), b.register(t, backend.Options{Group: "brisk.example.com"})
	name := "slow-discovery." + slow.APIServiceName()
	slow.SetDiscoveryFault(backend.DiscoveryFault{Delay: 3 * time.Second})
	brisk.SetDiscoveryFault(backend.DiscoveryFault{Delay: 100 * time.Millisecond})
	b.doctorFinds(t, name, diagnose.Warning, "GET /apis/slow.example.com/v1 took")
	if slow.DiscoveryFailures() == 0 || brisk.DiscoveryFailures() == 0 {
		t.Fatal("no request was delayed")
	}
	b.doctorQuiet(t, "slow-discovery."+brisk.APIServiceName())
	harness.Eventually(t, "the server to have timed it", func() error {
		_ = b.asArgoCD(t.Context(), b.Admin, "/apis/slow.example.com/v1")
		findings, _ := b.served(t.Context())
		return holds(findings[name].Summary, "answers discovery slowly")
	})
	slow.SetDiscoveryFault(backend.DiscoveryFault{})
	b.doctorQuiet(t, name)
}
