package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

func TestUnlistableKinds(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.through = asArgo(b.through)
	t.Run("lists that fail", b.testFailingLists)
	t.Run("a dead conversion webhook", b.testDeadWebhook)
	t.Run("a webhook's Service with no endpoints", b.testWebhookEndpoints)
}

func status(t *testing.T, config *rest.Config, path string) int {
	t.Helper()
	reply, err := harness.Get(t.Context(), config, path)
	harness.Must(t, err)
	return reply.Status
}

func (b *bed) testFailingLists(t *testing.T) {
	reports := b.newPagedBackend(t, "failing.example.com")
	const list = "/apis/failing.example.com/v1/reports"
	bystander, backupTool := b.front.Config(b.cluster.Nobody), b.front.Config(b.cluster.Admin)
	listable := func(t *testing.T, config *rest.Config) {
		t.Helper()
		get(t, config, "/apis")
		if entry, err := aggregatedEntry(t, config, reports.GVR); err != nil || !slices.Contains(entry.Verbs, "list") {
			t.Errorf("got %+v, %v", entry, err)
		}
	}
	reports.SetListFault(backend.ListsFail)
	b.awaitArgoFailure(t, "failed to load initial state of resource")

	t.Run("a caller's own mistake or refusal teaches nothing", func(t *testing.T) {
		for range 3 {
			if refused, mistaken := status(t, bystander, list), status(t, backupTool, list+"?labelSelector=a"); refused != http.StatusForbidden || mistaken < 500 {
				t.Fatalf("got %d and %d", refused, mistaken)
			}
		}
		listable(t, bystander)
		listable(t, b.through)
	})
	t.Run("the flag turns it off", func(t *testing.T) {
		off := withFront(t, b.cluster, harness.BreakwaterOptions{Flags: []string{"--withhold-unlistable=false"}})
		if _, err := harness.ArgoSyncCluster(t.Context(), off.through, 2); err == nil {
			t.Error("the engine has the cluster")
		}
		listable(t, asArgo(off.through))
	})

	if result := b.syncThrough(t, 2); len(result.ClusterErrors) != 1 || slices.Contains(result.Watched, "failing.example.com/v1/Report") {
		t.Errorf("got the errors %q, and it watches %v", result.ClusterErrors, result.Watched)
	}
	awaitAdvertised(t, b.through, reports.GVR, "v1", false)
	listable(t, bystander)
	if got := status(t, backupTool, list); got != http.StatusInternalServerError {
		t.Errorf("another program's list gives %d", got)
	}
	listable(t, backupTool)
	b.awaitSaid(t, "/apis", reports.GVK.GroupVersion(), "withheld")

	reports.SetListFault(backend.ListsWork)
	b.awaitUpstreamsDiscovery(t)
	listable(t, bystander)
}

// A list counts as hanging only after a long silence, so the two ways to hang are tried at once.
func TestHangingLists(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	var hanging []*backend.Backend
	var lists sync.WaitGroup
	for group, fault := range map[string]backend.ListFault{"answer.example.com": backend.ListsHang, "body.example.com": {Body: backend.HangingBody}} {
		reports := b.newPagedBackend(t, group)
		reports.SetListFault(fault)
		hanging = append(hanging, reports)
		lists.Go(func() {
			// On a slow machine, the API server's own limit of a minute may come first.
			if reply, err := harness.Get(ctx, asArgo(b.through), "/apis/"+group+"/v1/reports?limit=500"); err == nil && reply.Status != http.StatusGatewayTimeout {
				t.Errorf("the list of %s did not hang: got %d", group, reply.Status)
			}
		})
	}
	// These are the requests of a load that waits for the lists, and is then restarted.
	get(t, asArgo(b.through), "/apis/apiextensions.k8s.io/v1/customresourcedefinitions?limit=500")
	harness.Eventually(t, "both to be named", func() error {
		if count := b.metric(t, "breakwater_findings", "rule=unlistable-resource"); count != 2 {
			return fmt.Errorf("there are %v findings", count)
		}
		return nil
	})
	giveUp()
	lists.Wait()
	for _, reports := range hanging {
		awaitAdvertised(t, asArgo(b.through), reports.GVR, "v1", false)
	}

	result := b.syncThrough(t, 1)
	for _, reports := range hanging {
		expectWithheld(t, result, reports.GVK.Group+"/v1/Report")
		reports.SetListFault(backend.ListsWork)
	}
	b.through = asArgo(b.through)
	b.awaitUpstreamsDiscovery(t)
}

// installConverted installs a CRD that stores v1beta1 and prefers v1, with one object.
func (b *bed) installConverted(t *testing.T, crd *harness.CRD) schema.GroupVersionResource {
	harness.Must(t, b.cluster.InstallCRDs(t.Context(), crd))
	harness.Must(t, b.cluster.CreateObject(t.Context(), crd, "v1beta1", "stored"))
	return schema.GroupVersionResource{Group: crd.Spec.Group, Version: "v1", Resource: crd.Spec.Names.Plural}
}

func (b *bed) testDeadWebhook(t *testing.T) {
	webhook := backend.NewWebhook(t, backend.Conversion())
	install := func(kind string) schema.GroupVersionResource {
		crd := crdgen.Simple("converted.example.com", kind, "v1beta1", "v1")
		crd.Spec.Conversion = backend.ConvertWith(webhook.ClientConfig())
		return b.installConverted(t, crd)
	}
	widgets, gadgets := install("Widget"), install("Gadget")
	// Gadgets may now be stored in either version, so neither is safe to list.
	harness.Must(t, b.cluster.EditCRD(t.Context(), gadgets.GroupResource().String(), func(crd *harness.CRD) {
		crd.Spec.Versions[0].Storage, crd.Spec.Versions[1].Storage = false, true
	}))
	awaitAdvertised(t, b.through, widgets, "v1", true)

	webhook.Stop()
	b.awaitArgoFailure(t, "conversion webhook for")
	watched := b.syncThrough(t, 2).Watched
	if !slices.Contains(watched, "converted.example.com/v1beta1/Widget") || slices.ContainsFunc(watched, func(kind string) bool { return strings.HasSuffix(kind, "/Gadget") }) {
		t.Errorf("it watches %v", watched)
	}
	awaitAdvertised(t, b.through, widgets, "v1beta1", true)
	awaitAdvertised(t, b.through, gadgets, "v1beta1", false)
	b.awaitSaid(t, "/apis", widgets.GroupVersion(), "withheld")

	harness.Must(t, webhook.Start())
	b.awaitUpstreamsDiscovery(t)
	for _, resource := range []schema.GroupVersionResource{widgets, gadgets} {
		b.deleteCRD(t, resource)
	}
}

func (b *bed) deleteCRD(t *testing.T, resource schema.GroupVersionResource) {
	crds, name := b.cluster.Extensions.ApiextensionsV1().CustomResourceDefinitions(), resource.GroupResource().String()
	harness.Must(t, crds.Delete(t.Context(), name, metav1.DeleteOptions{}))
	harness.Eventually(t, name+" to go", func() error {
		if _, err := crds.Get(t.Context(), name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("got: %w", err)
		}
		return nil
	})
}

func (b *bed) testWebhookEndpoints(t *testing.T) {
	ctx := t.Context()
	webhook := backend.NewWebhook(t, backend.Conversion())
	config, err := webhook.Expose(ctx, b.cluster, "default", "converter", corev1.ServiceTypeClusterIP)
	harness.Must(t, err)
	crd := crdgen.Simple("endpoints.example.com", "Widget", "v1beta1", "v1")
	crd.Spec.Conversion = backend.ConvertWith(config)
	widgets := b.installConverted(t, crd)
	webhook.Stop()
	b.awaitArgoFailure(t, "conversion webhook for")

	// No list has gone through the front, and the Service alone changes nothing.
	harness.Eventually(t, "the front to notice the Service", func() error {
		if b.metric(t, "breakwater_findings", "rule=conversion-webhook-down") == 0 {
			return errors.New("it has no finding")
		}
		return nil
	})
	b.awaitUpstreamsDiscovery(t)
	if watched := b.syncThrough(t, 2).Watched; !slices.Contains(watched, "endpoints.example.com/v1beta1/Widget") {
		t.Errorf("it watches %v", watched)
	}
	awaitAdvertised(t, b.through, widgets, "v1beta1", true)

	harness.Must(t, webhook.Start())
	_, err = b.cluster.Client.DiscoveryV1().EndpointSlices("default").Create(ctx, &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: "converter", Labels: map[string]string{discoveryv1.LabelServiceName: "converter"}},
		AddressType: discoveryv1.AddressTypeFQDN,
		// The API server refuses a loopback address here, and dials the Service's own address.
		Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"converter.invalid"}}},
	}, metav1.CreateOptions{})
	harness.Must(t, err)
	b.awaitUpstreamsDiscovery(t)
}
