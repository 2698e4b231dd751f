package front

import (
	"bytes"
	"maps"
	"net/http"
	"os"
	"reflect"
	"slices"
	"testing"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

func TestPromise5SameAsUpstreamWhenHealthy(t *testing.T) {
	t.Parallel()
	crds := slices.Concat(crdgen.Features(), crdgen.Policies(1, 4)[2:], crdgen.Providers(1, 4))
	if dir := os.Getenv("BREAKWATER_CRDS"); dir != "" {
		var err error
		crds, err = harness.ReadCRDs(dir)
		harness.Must(t, err)
	}
	for _, version := range []harness.Version{harness.Oldest, harness.Newest} {
		t.Run(string(version), func(t *testing.T) {
			t.Parallel()
			cluster := harness.NewCluster(t, harness.ClusterOptions{Version: version})
			harness.Must(t, cluster.InstallCRDs(t.Context(), crds...))
			harness.Must(t, cluster.WaitServed(t.Context(), crds...))
			b := newBed(t, cluster, harness.BreakwaterOptions{Cold: true})

			var upstream swagger
			harness.Eventually(t, "upstream's v2 to hold every CRD", func() error {
				upstream = getV2(t, b.direct)
				return expect(!slices.ContainsFunc(crds, func(crd *harness.CRD) bool {
					return slices.ContainsFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
						return v.Served && upstream.Definitions[definitionName(crd, v.Name)] == nil
					})
				}))
			})
			assembled := getV2(t, b.through)
			if bytes.Equal(getOK(t, b.direct, "/openapi/v2").Body, getOK(t, b.through, "/openapi/v2").Body) {
				t.Fatal("the front forwarded upstream's document, so the comparison would prove nothing")
			}
			t.Run("definitions", func(t *testing.T) {
				compareMaps(t, upstream.Definitions, assembled.Definitions, func(name string) {
					expectSameJSON(t, name, upstream.Definitions[name], assembled.Definitions[name])
				})
			})
			b.run(t, "definitions in protobuf", compareProtobuf)
			t.Run("patches", func(t *testing.T) {
				want, got := patches(upstream), patches(assembled)
				compareMaps(t, want, got, func(path string) {
					if diff := cmp.Diff(want[path], got[path]); diff != "" {
						t.Errorf("PATCH %s (-upstream +front):\n%s", path, diff)
					}
				})
			})
			b.run(t, "discovery", compareDiscovery)
		})
	}
}

func compareMaps[V any](t *testing.T, upstream, front map[string]V, compare func(key string)) {
	t.Helper()
	if len(upstream) < 50 {
		t.Fatalf("upstream has only %d to compare", len(upstream))
	}
	for _, key := range slices.Sorted(maps.Keys(upstream)) {
		if _, found := front[key]; found {
			compare(key)
		} else {
			t.Errorf("the front lacks %s", key)
		}
	}
	for key := range front {
		if _, found := upstream[key]; !found {
			t.Errorf("only the front has %s", key)
		}
	}
	t.Logf("compared %d", len(upstream))
}

// expectSameJSON compares untyped, so that no field escapes by being unknown to a type.
func expectSameJSON(t *testing.T, name string, upstream, front []byte) {
	t.Helper()
	if !bytes.Equal(upstream, front) {
		expectSame(t, name, decode[any](t, upstream), decode[any](t, front))
	}
}

func expectSame[T any](t *testing.T, name string, upstream, front T) {
	t.Helper()
	if !reflect.DeepEqual(upstream, front) {
		t.Errorf("%s (-upstream +front):\n%.2000s", name, cmp.Diff(upstream, front))
	}
}

func compareProtobuf(t *testing.T, b bed) {
	byName := func(document *openapiv2.Document) map[string]*openapiv2.Schema {
		schemas := map[string]*openapiv2.Schema{}
		for _, named := range document.GetDefinitions().GetAdditionalProperties() {
			if schemas[named.Name] != nil {
				t.Errorf("%s is defined twice", named.Name)
			}
			schemas[named.Name] = named.Value
		}
		return schemas
	}
	upstream, front := byName(getV2Protobuf(t, b.direct)), byName(getV2Protobuf(t, b.through))
	compareMaps(t, upstream, front, func(name string) {
		if proto.Equal(upstream[name], front[name]) {
			return
		}
		// Extensions are YAML text, which may be spelled differently and mean the same.
		var want, got any
		harness.Must(t, upstream[name].ToRawInfo().Decode(&want))
		harness.Must(t, front[name].ToRawInfo().Decode(&got))
		expectSame(t, name, want, got)
	})
}

// patch is what kubectl reads from a PATCH operation.
type patch struct {
	Group, Version, Kind string
	MediaTypes           []string
	FieldValidation      []parameter
}

func patches(document swagger) map[string]patch {
	found := map[string]patch{}
	for path, item := range document.Paths {
		if op := item.Patch; op != nil {
			found[path] = patch{
				Group: op.Kind.Group, Version: op.Kind.Version, Kind: op.Kind.Kind,
				MediaTypes:      slices.Sorted(slices.Values(op.Consumes)),
				FieldValidation: slices.DeleteFunc(op.Parameters, func(p parameter) bool { return p.Name != "fieldValidation" }),
			}
		}
	}
	return found
}

// compareDiscovery asks for each form twice, so that one remembered in place of another would show.
func compareDiscovery(t *testing.T, b bed) {
	const (
		v2      = ";g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
		v2beta1 = ";g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList"
	)
	forms := []string{
		harness.AcceptAggregatedDiscovery, "application/json", "*/*", "application/yaml", "application/vnd.kubernetes.protobuf", "text/html",
		"application/json" + v2, "application/json" + v2beta1, "application/yaml" + v2, "application/vnd.kubernetes.protobuf" + v2,
		"application/json" + v2 + ";profile=nopeer,application/json" + v2 + ",application/json",
	}
	for range 2 {
		for _, path := range []string{"/api", "/apis", "/apis/", "/api/v1", "/apis/apps", "/apis/apps/v1", "/version", "/apis/missing.example.com", "/apis/apps/v9"} {
			for _, accept := range forms {
				compareReply(t, b, path, accept)
			}
		}
	}
	for _, group := range decode[metav1.APIGroupList](t, getOK(t, b.direct, "/apis").Body).Groups {
		compareReply(t, b, "/apis/"+group.Name, "application/json")
		for _, version := range group.Versions {
			compareReply(t, b, "/apis/"+version.GroupVersion, "application/json")
		}
	}
}

func compareReply(t *testing.T, b bed, path, accept string) {
	t.Helper()
	var upstream, front harness.Reply
	harness.Eventually(t, "upstream's discovery to hold still", func() error {
		upstream, front = get(t, b.direct, path, "Accept", accept), get(t, b.through, path, "Accept", accept)
		return expect(bytes.Equal(upstream.Body, get(t, b.direct, path, "Accept", accept).Body))
	})
	name, contentType := path+" as "+accept, upstream.Header.Get("Content-Type")
	switch {
	case front.Status != upstream.Status || front.Header.Get("Content-Type") != contentType:
		t.Errorf("%s: got %d %s, want %d %s", name, front.Status, front.Header.Get("Content-Type"), upstream.Status, contentType)
	case front.Status == http.StatusOK && front.Header.Get("Warning") != upstream.Header.Get("Warning"):
		t.Errorf("%s: got the warning %s on a healthy cluster", name, front.Header.Get("Warning"))
	case bytes.HasPrefix(upstream.Body, []byte("{")):
		expectSameJSON(t, name, upstream.Body, front.Body)
	default:
		expectSame(t, name, upstream.Body, front.Body)
	}
}
