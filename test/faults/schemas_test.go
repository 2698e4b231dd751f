package faults

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/util/proto"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/harness"
)

// open is in the description of an open schema.
const open = "allows any field"

func TestPromise4AlwaysParseable(t *testing.T) {
	t.Parallel()
	b := newBed(t)

	// oneOf comes first: once upstream has encoded a document, it serves that in place of a failure.
	for _, c := range []struct {
		fault  backend.SchemaFault
		reason string
	}{
		{backend.OneOf, "unable to handle the request"},
		{backend.SlashNames, "unknown model in reference"},
		{backend.DanglingReference, "unknown model in reference"},
		{backend.ArrayWithoutItems, "array should have exactly one sub-item"},
	} {
		t.Run(string(c.fault), func(t *testing.T) {
			broken := backend.New(t, b.cluster, backend.Options{Group: string(c.fault) + ".example.com", SchemaFault: c.fault})
			harness.Must(t, broken.Register(t.Context()))
			harness.Eventually(t, "upstream to fetch the schema", func() error {
				if broken.Requests("/openapi/v2") == 0 {
					return errors.New("it has not asked")
				}
				return nil
			})
			b.awaitArgoFailure(t, c.reason)

			b.syncThrough(t, 1)
			b.awaitSaid(t, "/openapi/v2", broken.GVK.GroupVersion(), "repaired")
			b.awaitDescription(t, broken, backend.Description)
		})
	}

	t.Run("a bad source costs only itself", func(t *testing.T) {
		// What each backend's kind is then described as: its own schema, or an open one.
		backends := map[*backend.Backend]string{}
		for fault, description := range map[backend.SchemaFault]string{
			backend.KindTwice: backend.Description, backend.RedefinedBuiltIn: backend.Description, backend.NoV3: backend.Description,
			backend.EmptyDocument: open, backend.DeepDocument: open,
		} {
			broken := backend.New(t, b.cluster, backend.Options{Group: string(fault) + ".example.com", SchemaFault: fault})
			harness.Must(t, broken.Register(t.Context()))
			backends[broken] = description
		}
		for broken, description := range backends {
			if !strings.HasPrefix(broken.GVK.Group, string(backend.NoV3)) {
				harness.Eventually(t, "the front to fetch the schema of "+broken.GVK.Group, func() error {
					if get(t, b.through, "/openapi/v3"); broken.Requests("/openapi/v3/apis/"+broken.GVK.GroupVersion().String()) == 0 {
						return errors.New("it has not asked")
					}
					return nil
				})
			}
			b.awaitDescription(t, broken, description)
		}

		models, kinds, err := schemaOf(b.through)
		harness.Must(t, err)
		for name, field := range map[string]string{"io.k8s.api.core.v1.ConfigMap": "binaryData", "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta": "labels"} {
			if fields := models.LookupModel(name).(*proto.Kind).Fields; fields[field] == nil || fields["redefined"] != nil {
				t.Errorf("an extension replaced %s", name)
			}
		}
		if name := *kinds.Type(schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}).TypeRef.NamedType; name != "io.k8s.api.core.v1.ConfigMap" {
			t.Errorf("the kind ConfigMap went to %s", name)
		}
	})

	t.Run("a source that goes bad keeps its last good schema", func(t *testing.T) {
		reports := backend.New(t, b.cluster, backend.Options{Group: "good.example.com"})
		harness.Must(t, reports.Register(t.Context()))
		b.awaitDescription(t, reports, backend.Description)

		harness.Must(t, reports.SetSchemaFault(t.Context(), backend.DeepDocument))
		harness.Eventually(t, "the front to refuse the new schema", func() error {
			if reply := get(t, b.through, "/openapi/v2"); !warns(reply, "good.example.com/v1 has a fault that Breakwater works around: its last good schema") {
				return fmt.Errorf("the warnings are %q", reply.Header.Values("Warning"))
			}
			return nil
		})
		b.awaitDescription(t, reports, backend.Description)

		harness.Must(t, reports.SetSchemaFault(t.Context(), backend.ExtraField))
		harness.Eventually(t, "the mended schema", func() error {
			if reply := get(t, b.through, "/openapi/v2"); warns(reply, "good.example.com") {
				return errors.New("the front still warns")
			}
			models, _, err := schemaOf(b.through)
			if err == nil && models.LookupModel(reports.DefinitionName()).(*proto.Kind).Fields["extra"] == nil {
				return errors.New("the new field is missing")
			}
			return err
		})
	})

	// These come last, since they stall upstream's own controllers for a minute.
	t.Run("a backend that never finishes does not hold up a cold start", func(t *testing.T) {
		stalling := map[backend.SchemaFault]*backend.Backend{}
		for _, fault := range []backend.SchemaFault{backend.HangingDocument, backend.EndlessDocument} {
			stalling[fault] = backend.New(t, b.cluster, backend.Options{Group: string(fault) + ".example.com"})
			harness.Must(t, stalling[fault].Register(t.Context()))
			b.awaitDescription(t, stalling[fault], backend.Description)
		}
		for fault, broken := range stalling {
			defer broken.Stop()
			harness.Must(t, broken.SetSchemaFault(t.Context(), fault))
		}
		cold := withFront(t, b.cluster, harness.BreakwaterOptions{Cold: true})
		for _, broken := range stalling {
			cold.awaitDescription(t, broken, open)
			cold.awaitSaid(t, "/openapi/v2", broken.GVK.GroupVersion(), "repaired")
		}
		cold.syncThrough(t, 1)
	})
}

// awaitDescription waits for a kind's description. Every document on the way must parse.
func (b *bed) awaitDescription(t *testing.T, of *backend.Backend, want string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s to be described as %q", of.GVK, want), func() error {
		models, kinds, err := schemaOf(b.through)
		harness.Must(t, err)
		kind := kinds.Type(of.GVK)
		if kind == nil {
			return errors.New("the kind is missing")
		}
		if got := models.LookupModel(*kind.TypeRef.NamedType).GetDescription(); !strings.Contains(got, want) {
			return fmt.Errorf("got %q", got)
		}
		return nil
	})
}
