package front

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// discovered reports whether aggregated discovery has the CRD's kind in the given version.
func discovered(t *testing.T, config *rest.Config, crd *harness.CRD, version string) bool {
	t.Helper()
	reply := getOK(t, config, "/apis", "Accept", harness.AcceptAggregatedDiscovery)
	for _, group := range decode[apidiscoveryv2.APIGroupDiscoveryList](t, reply.Body).Items {
		for _, served := range group.Versions {
			if group.Name == crd.Spec.Group && served.Version == version {
				return slices.ContainsFunc(served.Resources, func(r apidiscoveryv2.APIResourceDiscovery) bool { return r.Resource == crd.Spec.Names.Plural })
			}
		}
	}
	return false
}

// waitDiscovered waits until a direct client does or does not see the CRD's last version.
func waitDiscovered(t *testing.T, b bed, crd *harness.CRD, want bool) {
	t.Helper()
	version := crd.Spec.Versions[len(crd.Spec.Versions)-1].Name
	harness.Eventually(t, "upstream's discovery", func() error { return expect(discovered(t, b.direct, crd, version) == want) })
}

func testCRDLife(t *testing.T, b bed) {
	ctx := t.Context()
	crd := crdgen.Simple("life.example.com", "Widget", "v1", "v2")
	etag := expectConditional(t, b, "/openapi/v2", harness.AcceptV2Protobuf)

	harness.Must(t, b.cluster.InstallCRDs(ctx, crd))
	waitDiscovered(t, b, crd, true)
	reply := getOK(t, b.through, "/openapi/v2", "Accept", harness.AcceptV2Protobuf, "If-None-Match", etag)
	if !discovered(t, b.through, crd, "v2") || !bytes.Contains(reply.Body, []byte(definitionName(crd, "v2"))) {
		t.Fatal("the new CRD is missing from the next discovery or v2")
	}
	waitV3Holds(t, b.through, "life.example.com/v2", definitionName(crd, "v2"))

	harness.Must(t, b.cluster.EditCRD(ctx, crd.Name, func(live *harness.CRD) {
		live.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["addedLater"] = apiextensionsv1.JSONSchemaProps{Type: "string"}
	}))
	harness.Eventually(t, "the new field in v2", func() error { return expect(v2Holds(t, b.through, "addedLater")) })
	waitV3Holds(t, b.through, "life.example.com/v1", "addedLater")

	harness.Must(t, b.cluster.EditCRD(ctx, crd.Name, func(live *harness.CRD) { live.Spec.Versions[1].Served = false }))
	waitDiscovered(t, b, crd, false)
	if discovered(t, b.through, crd, "v2") || !discovered(t, b.through, crd, "v1") {
		t.Error("discovery should have lost the unserved version and kept the other")
	}
	harness.Eventually(t, "the unserved version to leave v2", func() error { return expect(!v2Holds(t, b.through, "life.example.com/v2")) })
	if !v2Holds(t, b.through, definitionName(crd, "v1")) {
		t.Error("v2 lost the served version")
	}

	harness.Must(t, b.cluster.Extensions.ApiextensionsV1().CustomResourceDefinitions().Delete(ctx, crd.Name, metav1.DeleteOptions{}))
	waitGone(t, b, crd)
}

func testAPIServiceLife(t *testing.T, b bed) {
	ctx := t.Context()
	reports := backend.New(t, b.cluster, backend.Options{Group: "aggregated.example.com"})
	harness.Must(t, reports.Register(ctx))
	waitDiscovered(t, b, reports.CRD(), true)
	if !discovered(t, b.through, reports.CRD(), "v1") {
		t.Error("the new API is missing from the next discovery")
	}
	harness.Eventually(t, "the API in v2", func() error { return expect(v2Holds(t, b.through, reports.DefinitionName())) })
	waitV3Holds(t, b.through, "aggregated.example.com/v1", backend.Description)

	harness.Must(t, reports.SetSchemaFault(ctx, backend.ExtraField))
	waitV3Holds(t, b.through, "aggregated.example.com/v1", `"extra"`)
	harness.Eventually(t, "the new field in v2", func() error {
		return expect(bytes.Contains(getV2(t, b.through).Definitions[reports.DefinitionName()], []byte(`"extra"`)))
	})

	harness.Must(t, reports.Unregister(ctx))
	waitGone(t, b, reports.CRD())
}

func waitGone(t *testing.T, b bed, crd *harness.CRD) {
	t.Helper()
	groupVersion := crd.Spec.Group + "/v1"
	harness.Eventually(t, "the API to leave discovery", func() error { return expect(!discovered(t, b.through, crd, "v1")) })
	harness.Eventually(t, "its own discovery to go", func() error { return get(t, b.through, "/apis/"+groupVersion).Expect(http.StatusNotFound) })
	harness.Eventually(t, "the API to leave v2", func() error { return expect(!v2Holds(t, b.through, definitionName(crd, "v1"))) })
	harness.Eventually(t, "the API to leave the v3 index", func() error {
		_, listed := v3Index(t, b.through)["apis/"+groupVersion]
		return expect(!listed)
	})
}

var errVoid = errors.New("the front said that upstream was too slow to confirm its reply")

// Trials overlap, so that a request often arrives during a check or a build that began too early
// for it. The promise holds while upstream answers, so a void trial is replaced by a new one.
func testNeverOlder(t *testing.T, b bed) {
	const trials, mostVoid = 200, 100
	var started, passed, void atomic.Int32
	var group errgroup.Group
	group.SetLimit(4)
	for range trials {
		group.Go(func() error {
			for {
				err := freshnessTrial(t.Context(), b, int(started.Add(1)))
				if err == nil {
					passed.Add(1)
				}
				if !errors.Is(err, errVoid) || void.Add(1) > mostVoid {
					return err
				}
			}
		})
	}
	err := group.Wait()
	t.Logf("%d of %d trials passed, and %d more were void", passed.Load(), trials, void.Load())
	harness.Must(t, err)
}

// freshnessTrial covers new and existing groups, and both forms of discovery.
func freshnessTrial(ctx context.Context, b bed, trial int) error {
	crd := crdgen.Simple(fmt.Sprintf("trial%d.example.com", trial/10), fmt.Sprintf("Trial%dKind", trial))
	path, accept := "/apis", harness.AcceptAggregatedDiscovery
	if trial%3 == 0 {
		path, accept = "/apis/"+crd.Spec.Group+"/v1", "application/json"
	}
	holds := func(config *rest.Config, path, accept, text string) error {
		reply, err := harness.Get(ctx, config, path, "Accept", accept)
		switch {
		case err != nil || reply.Status == http.StatusOK && bytes.Contains(reply.Body, []byte(text)):
			return err
		case upstreamWasSlow(reply):
			return errVoid
		}
		return fmt.Errorf("%s lacks %s (status %d, warnings %q)", path, text, reply.Status, reply.Header.Values("Warning"))
	}

	if _, err := b.cluster.Extensions.ApiextensionsV1().CustomResourceDefinitions().Create(ctx, crd, metav1.CreateOptions{}); err != nil {
		return err
	}
	if err := harness.Until(ctx, func(context.Context) error { return holds(b.direct, path, accept, crd.Spec.Names.Kind) }); err != nil {
		return err
	}
	// Neither request may lean on what the other has caused.
	var next errgroup.Group
	next.Go(func() error { return holds(b.through, path, accept, crd.Spec.Names.Kind) })
	next.Go(func() error {
		return holds(b.through, "/openapi/v2", harness.AcceptV2Protobuf, definitionName(crd, "v1"))
	})
	return next.Wait()
}
