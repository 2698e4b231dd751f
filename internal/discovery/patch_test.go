package discovery

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientdiscovery "k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/source"
)

const (
	aggregatedType = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
	allVerbs       = `"verbs":["get","list","watch"]`
)

func aggregated(group, version string) string {
	return fmt.Sprintf(`{"kind":"APIGroupDiscoveryList","apiVersion":"apidiscovery.k8s.io/v2","items":[{"metadata":{"name":%q},"versions":[{"version":"v1",%s}]}]}`, group, version)
}

func resources(plural, kind string) string {
	return fmt.Sprintf(`"freshness":"Current","resources":[{"resource":%q,"responseKind":{"kind":%q},%s}]`, plural, kind, allVerbs)
}

func document(t *testing.T, path, contentType, body string) *Document {
	t.Helper()
	key, _ := keyFor(path, contentType)
	d, err := NewDocument(key, contentType, "", []byte(body))
	if err != nil {
		t.Fatal(err)
	}
	return d
}

// kindsWithListAndWatch is how Argo CD picks both the kinds to watch and Helm's capabilities, from two different lists.
func kindsWithListAndWatch(lists []*metav1.APIResourceList) (kinds []string) {
	for _, list := range lists {
		for _, resource := range list.APIResources {
			if hasListAndWatch(resource.Verbs) {
				kinds = append(kinds, resource.Kind)
			}
		}
	}
	slices.Sort(kinds)
	return kinds
}

func TestAWithheldOrRememberedKindIsACapabilityAndIsNotWatched(t *testing.T) {
	reports := schema.GroupVersion{Group: "g", Version: "v1"}
	core := document(t, "/api", aggregatedType, aggregated("", resources("secrets", "Secret")))
	dead := document(t, "/apis", aggregatedType, aggregated("g", `"freshness":"Stale"`))
	alive := catalogOf(t, new(Catalog), aggregated("g", resources("reports", "Report")), core)
	catalog := catalogOf(t, alive, aggregated("g", `"freshness":"Stale"`), core)
	key, _ := keyFor("/apis/g/v1", "application/json")
	recalled, err := catalog.StandIn(key)
	if err != nil {
		t.Fatal(err)
	}
	forms := map[string]map[string]*Document{
		aggregatedType: {"/api": core, "/apis": dead},
		"application/json": {
			"/api":       document(t, "/api", "application/json", `{"kind":"APIVersions","versions":["v1"]}`),
			"/api/v1":    document(t, "/api/v1", "application/json", `{"kind":"APIResourceList","groupVersion":"v1","resources":[{"name":"secrets","kind":"Secret",`+allVerbs+`}]}`),
			"/apis":      document(t, "/apis", "application/json", `{"kind":"APIGroupList","apiVersion":"v1","groups":[{"name":"g","versions":[{"groupVersion":"g/v1","version":"v1"}]}]}`),
			"/apis/g/v1": recalled,
		},
	}
	for form, documents := range forms {
		for isArgoCD, wantCapabilities := range map[bool][]string{true: {"Report", "Secret"}, false: nil} {
			advice := Advise(catalog, Trouble{Down: []schema.GroupVersion{reports}, KeepCapabilities: isArgoCD, Failures: []Failure{
				{Resource: schema.GroupVersionResource{Version: "v1", Resource: "secrets"}, Cause: source.ListsFail},
			}})
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				patched, err := documents[r.URL.Path].Patched(advice)
				if err != nil {
					t.Error(err)
					return
				}
				w.Header().Set("Content-Type", form)
				_, _ = io.Copy(w, patched.Reader())
			}))
			client := clientdiscovery.NewDiscoveryClientForConfigOrDie(&rest.Config{Host: server.URL})
			_, all, allErr := client.ServerGroupsAndResources()
			preferred, preferredErr := client.ServerPreferredResources()
			server.Close()
			if allErr != nil || preferredErr != nil || len(preferred) != 2 {
				t.Fatalf("%s: got %v, %v, %v", form, preferred, allErr, preferredErr)
			}
			if diff := cmp.Diff([][]string{wantCapabilities, nil}, [][]string{kindsWithListAndWatch(all), kindsWithListAndWatch(preferred)}); diff != "" {
				t.Errorf("%s, for Argo CD: %t: the capabilities and the watched kinds differ (-want +got):\n%s", form, isArgoCD, diff)
			}
		}
	}
}
