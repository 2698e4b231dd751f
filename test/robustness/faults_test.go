package robustness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// An apiFault breaks one API group of its own, so any number can be active at once.
type apiFault struct {
	name, group, kind string
	// The fault must show as a finding of this rule, in breakwater_sources with these labels,
	// and in a warning on this document.
	rule    string
	labels  []string
	shownIn form
	// listPath is set if a replica learns of the fault from a caller's failed list.
	listPath string
	// altersSchema says that upstream has recovered only once its v3 index is the healthy one.
	altersSchema bool
	// transient says that the group exists only while the fault lasts.
	transient bool
	// inject returns what a direct client saw of the fault.
	inject  func(context.Context, *rand.Rand) (proof string, err error)
	heal    func(context.Context) error // Is repeated until it succeeds.
	backend *backend.Backend
}

func (r *run) apiFaults(ctx context.Context) []apiFault {
	faults := []apiFault{r.deadBackend(ctx), r.badSchemaArrives(ctx), r.failingLists(ctx), r.shadowedCRD(ctx), r.deadConversion(ctx)}
	if *soak > 0 {
		// The API server takes up to a minute to see this one come, and another to see it go.
		faults = append(faults, r.schemaGoesBad(ctx))
	}
	return faults
}

func (f apiFault) definition() string {
	return "com.example." + strings.TrimSuffix(f.group, domain) + ".v1." + f.kind
}

func (r *run) backendFault(ctx context.Context, name, group, rule string) (apiFault, *backend.Backend) {
	server := backend.New(r.t, r.cluster, backend.Options{Group: group + domain})
	harness.Must(r.t, server.Register(ctx))
	return apiFault{name: name, group: server.GVK.Group, kind: server.GVK.Kind, rule: rule, backend: server}, server
}

// awaitServerError waits until the API server answers path with a 5xx.
func (r *run) awaitServerError(ctx context.Context, path string) (proof string, err error) {
	err = harness.Until(ctx, func(ctx context.Context) error {
		reply, err := r.getDirectly(ctx, clientTimeout, path)
		if reply.Status < http.StatusInternalServerError {
			return fmt.Errorf("%s answers %d (%w)", path, reply.Status, err)
		}
		proof = fmt.Sprintf("%s answers %d", path, reply.Status)
		return nil
	})
	return proof, err
}

func (r *run) deadBackend(ctx context.Context) apiFault {
	fault, server := r.backendFault(ctx, "dead backend", "dead", "unavailable-apiservice")
	fault.labels, fault.shownIn = []string{"origin=aggregated", "state=remembered"}, aggregatedForm()
	stopped := false
	fault.inject = func(ctx context.Context, _ *rand.Rand) (string, error) {
		server.Stop()
		stopped = true
		if err := server.WaitAvailable(ctx, false); err != nil {
			return "", err
		}
		return r.awaitServerError(ctx, "/apis/"+fault.group+"/v1")
	}
	fault.heal = func(ctx context.Context) error {
		if stopped {
			if err := server.Start(); err != nil {
				return err
			}
			stopped = false
		}
		return server.WaitAvailable(ctx, true)
	}
	return fault
}

// schemaFault has a backend publish a broken schema, and proves that the API server hands it out.
func (r *run) schemaFault(ctx context.Context, name, group string, transient bool) (apiFault, *backend.Backend) {
	fault, server := r.backendFault(ctx, name, group, "invalid-openapi")
	fault.labels, fault.shownIn = []string{"origin=aggregated", "state=repaired"}, v2Form()
	fault.transient, fault.altersSchema = transient, !transient
	variants := []backend.SchemaFault{backend.SlashNames, backend.OneOf, backend.DanglingReference, backend.ArrayWithoutItems, backend.KindTwice}
	path := "/openapi/v3/apis/" + fault.group + "/v1"
	var healthy harness.Reply
	harness.Eventually(r.t, "the healthy schema", func() (err error) {
		if healthy, err = r.getDirectly(ctx, clientTimeout, path); err != nil {
			return errors.Join(err, nudgeAll(ctx, []apiFault{{backend: server}}))
		}
		return nil
	})
	fault.inject = func(ctx context.Context, random *rand.Rand) (string, error) {
		variant := variants[random.IntN(len(variants))]
		err := server.SetSchemaFault(ctx, variant)
		if err == nil && transient {
			err = server.Register(ctx)
		}
		if err != nil {
			return "", err
		}
		return "the API server hands out the document with " + string(variant), harness.Until(ctx, func(ctx context.Context) error {
			broken, err := r.getDirectly(ctx, clientTimeout, path)
			if err != nil || len(broken.Body) == 0 || bytes.Equal(broken.Body, healthy.Body) {
				return errors.Join(errors.New("no broken document yet"), err, nudgeAll(ctx, []apiFault{{backend: server}}))
			}
			return nil
		})
	}
	return fault, server
}

func (r *run) badSchemaArrives(ctx context.Context) apiFault {
	fault, server := r.schemaFault(ctx, "new API with a bad schema", "arrival", true)
	fault.heal = server.Unregister
	harness.Must(r.t, fault.heal(ctx))
	return fault
}

func (r *run) schemaGoesBad(ctx context.Context) apiFault {
	fault, server := r.schemaFault(ctx, "schema gone bad", "schema", false)
	fault.heal = func(ctx context.Context) error { return server.SetSchemaFault(ctx, backend.Healthy) }
	return fault
}

func (r *run) failingLists(ctx context.Context) apiFault {
	fault, server := r.backendFault(ctx, "failing lists", "lists", "unlistable-resource")
	fault.labels, fault.shownIn = []string{"origin=aggregated", "state=withheld"}, aggregatedForm()
	fault.listPath = "/apis/" + fault.group + "/v1/" + server.GVR.Resource + "?limit=500"
	fault.inject = func(ctx context.Context, _ *rand.Rand) (string, error) {
		server.SetListFault(backend.ListsFail)
		return r.awaitServerError(ctx, fault.listPath)
	}
	fault.heal = func(ctx context.Context) error {
		server.SetListFault(backend.ListsWork)
		_, err := r.getDirectly(ctx, clientTimeout, fault.listPath)
		return err
	}
	return fault
}

// shadowedCRD proves itself by a canary: upstream's v2 has it, and then goes back to a time before it.
func (r *run) shadowedCRD(ctx context.Context) apiFault {
	fault, server := r.backendFault(ctx, "shadowed CRD", "shadow", "shadowed-crd")
	fault.labels, fault.shownIn = []string{"origin=aggregated", "state=repaired"}, v2Form()
	var canary *harness.CRD
	var serial int
	awaitCanary := func(ctx context.Context, want bool) error {
		return harness.Until(ctx, func(ctx context.Context) error {
			reply, err := r.getDirectly(ctx, clientTimeout, "/openapi/v2")
			if err == nil && bytes.Contains(reply.Body, []byte(canary.Spec.Names.Plural)) != want {
				return fmt.Errorf("the canary's presence in upstream's v2 is not %v", want)
			}
			return err
		})
	}
	fault.inject = func(ctx context.Context, _ *rand.Rand) (string, error) {
		// An earlier canary may be in the first document of an API server that restarted.
		serial++
		canary = crdgen.Simple(churnGroup, fmt.Sprintf("Canary%dThing", serial))
		if err := awaitCanary(ctx, false); err != nil {
			return "", err
		}
		if err := r.cluster.InstallCRDs(ctx, canary); err != nil {
			return "", err
		}
		if err := awaitCanary(ctx, true); err != nil {
			return "", err
		}
		if err := r.cluster.InstallCRDs(ctx, server.CRD()); err != nil {
			return "", err
		}
		return "upstream's v2 went back to its first", awaitCanary(ctx, false)
	}
	fault.heal = func(ctx context.Context) error {
		return errors.Join(r.deleteCRD(ctx, server.CRD().Name), r.deleteCRD(ctx, canary.Name))
	}
	return fault
}

// deleteCRD succeeds only once the CRD is gone, so it is for repeating.
func (r *run) deleteCRD(ctx context.Context, name string) error {
	err := r.cluster.Extensions.ApiextensionsV1().CustomResourceDefinitions().Delete(ctx, name, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return errors.Join(err, fmt.Errorf("%s is still there", name))
}

func (r *run) deadConversion(ctx context.Context) apiFault {
	fault := apiFault{name: "dead conversion webhook", group: "conversion" + domain, kind: "Gadget", rule: "conversion-webhook-down"}
	fault.labels, fault.shownIn = []string{"origin=crd", "state=withheld"}, aggregatedForm()
	fault.listPath = "/apis/" + fault.group + "/v1/gadgets?limit=500"
	webhook := backend.NewWebhook(r.t, backend.Conversion())
	crd := crdgen.Simple(fault.group, fault.kind, "v1beta1", "v1")
	crd.Spec.Conversion = backend.ConvertWith(webhook.ClientConfig())
	harness.Must(r.t, r.cluster.InstallCRDs(ctx, crd))
	stored := schema.GroupVersionResource{Group: fault.group, Version: "v1beta1", Resource: crd.Spec.Names.Plural}
	gadgets := r.cluster.Dynamic.Resource(stored).Namespace(namespace)
	gadget := &unstructured.Unstructured{}
	gadget.SetGroupVersionKind(stored.GroupVersion().WithKind(fault.kind))
	gadget.SetName("gadget")
	harness.Eventually(r.t, "a stored object", func() error {
		_, err := gadgets.Create(ctx, gadget, metav1.CreateOptions{})
		return err
	})

	stopped := false
	fault.inject = func(ctx context.Context, _ *rand.Rand) (string, error) {
		webhook.Stop()
		stopped = true
		// The watch cache holds converted objects, and needs the webhook only when one changes.
		patch := fmt.Appendf(nil, `{"spec":{"message":%q}}`, time.Now())
		if _, err := gadgets.Patch(ctx, gadget.GetName(), types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			return "", err
		}
		return r.awaitServerError(ctx, fault.listPath)
	}
	fault.heal = func(ctx context.Context) error {
		if stopped {
			if err := webhook.Start(); err != nil {
				return err
			}
			stopped = false
		}
		_, err := r.getDirectly(ctx, clientTimeout, fault.listPath)
		return err
	}
	return fault
}
