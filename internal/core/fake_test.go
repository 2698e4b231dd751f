package core

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const aggregatedType = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"

// fakeAPI is an API server in which each group has the version v1 and one kind.
type fakeAPI struct {
	mu     sync.Mutex
	groups map[string]fakeGroup
	// extraPaths are in the v3 index too.
	extraPaths []string
	// v2 is the API server's own, as protobuf. shadowed names a CRD that an APIService shadows.
	v2       []byte
	shadowed string
	// fault may answer a fetch in place of the server.
	fault func(ctx context.Context, path string) error
	// notStarted is what /readyz says.
	notStarted error

	requests []string
	watcher  *cluster.Watcher
}

type fakeGroup struct {
	kind   string
	origin source.Origin
	stale  bool
}

func plural(kind string) string { return strings.ToLower(kind) + "s" }

func (f *fakeAPI) with(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

// count returns how many requests have come under a prefix since it was last called.
func (f *fakeAPI) count(prefix string) (n int) {
	f.with(func() {
		for _, path := range f.requests {
			if strings.HasPrefix(path, prefix) {
				n++
			}
		}
		f.requests = nil
	})
	return n
}

// failWith answers every path under prefix with a status, or never if that is 0.
func (f *fakeAPI) failWith(prefix string, status int) {
	f.with(func() {
		f.fault = func(ctx context.Context, path string) error {
			if !strings.HasPrefix(path, prefix) {
				return nil
			} else if status == 0 {
				<-ctx.Done()
				return ctx.Err()
			}
			return &cluster.StatusError{Path: path, Status: status}
		}
	})
}

func (f *fakeAPI) heal() { f.with(func() { f.fault = nil }) }

func (f *fakeAPI) Fetch(ctx context.Context, request cluster.Request) (cluster.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, 32*time.Second)
	defer cancel()
	f.mu.Lock()
	f.requests = append(f.requests, request.Path)
	contentType, body := f.document(request.Path)
	fault := f.fault
	f.mu.Unlock()
	time.Sleep(time.Millisecond) // The reply is that of the request's start.
	if fault != nil {
		if err := fault(ctx, request.Path); err != nil {
			return cluster.Response{}, err
		}
	}
	switch tag := build.HashOf(body); {
	case body == nil:
		return cluster.Response{Status: http.StatusNotFound}, nil
	case slices.Contains(request.Known, tag):
		return cluster.Response{Status: http.StatusNotModified, Tag: tag}, nil
	case request.Large:
		return cluster.Response{Status: http.StatusOK, Tag: tag, Document: cache.NewDocument(contentType, cache.Compress(body))}, nil
	default:
		return cluster.Response{Status: http.StatusOK, ContentType: contentType, Tag: tag, Body: body}, nil
	}
}

func (f *fakeAPI) document(path string) (contentType string, body []byte) {
	group := groupVersionAt(strings.TrimPrefix(strings.TrimPrefix(path, v3Root), "/")).Group
	g, exists := f.groups[group]
	switch {
	case path == v2Path:
		return v2Protobuf, f.v2
	case path == "/version":
		return jsonType, []byte(`{"gitVersion":"v1.34.3"}`)
	case path == "/api", path == "/apis":
		return aggregatedType, f.discovery(path == "/api")
	case path == v3Root:
		var entries []string
		for _, path := range slices.Concat(f.extraPaths, slices.Sorted(maps.Keys(f.v3Paths()))) {
			_, body := f.document(v3Root + "/" + path)
			entries = append(entries, fmt.Sprintf(`%q:{"serverRelativeURL":%q}`, path, locationOf(path, build.HashOf(body))))
		}
		return jsonType, []byte(`{"paths":{` + strings.Join(entries, ",") + `}}`)
	case !exists, group == "" && path != v3Root+"/"+corePath:
		return "", nil
	case strings.HasPrefix(path, v3Root):
		title := map[source.Origin]string{source.BuiltIn: builtInTitle, source.CRD: build.CRDTitle, source.Aggregated: "backend"}[g.origin]
		return jsonType, fmt.Appendf(nil, `{"openapi":"3.0.0","info":{"title":%q,"version":"1"},"paths":{},"components":{"schemas":{"fetched.%s":`+
			`{"type":"object","x-kubernetes-group-version-kind":[{"group":%q,"version":"v1","kind":%[2]q}]}}}}`, title, g.kind, group)
	}
	return jsonType, fmt.Appendf(nil, `{"kind":"APIResourceList","apiVersion":"v1","groupVersion":"%s/v1","resources":[{"name":%q,"kind":%q,"verbs":["get","list","watch"]}]}`,
		group, plural(g.kind), g.kind)
}

func (f *fakeAPI) v3Paths() map[string]bool {
	paths := map[string]bool{}
	for group := range f.groups {
		paths[pathOf(schema.GroupVersion{Group: group, Version: "v1"})] = true
	}
	return paths
}

func (f *fakeAPI) discovery(core bool) []byte {
	list := apidiscoveryv2.APIGroupDiscoveryList{TypeMeta: metav1.TypeMeta{APIVersion: "apidiscovery.k8s.io/v2", Kind: "APIGroupDiscoveryList"}}
	for _, name := range slices.Sorted(maps.Keys(f.groups)) {
		g, version := f.groups[name], apidiscoveryv2.APIVersionDiscovery{Version: "v1", Freshness: apidiscoveryv2.DiscoveryFreshnessStale}
		if !g.stale {
			version.Freshness, version.Resources = apidiscoveryv2.DiscoveryFreshnessCurrent, []apidiscoveryv2.APIResourceDiscovery{{
				Resource: plural(g.kind), ResponseKind: &metav1.GroupVersionKind{Group: name, Version: "v1", Kind: g.kind}, Verbs: []string{"get", "list", "watch"},
			}}
		}
		if core == (name == "") {
			list.Items = append(list.Items, apidiscoveryv2.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: name}, Versions: []apidiscoveryv2.APIVersionDiscovery{version}})
		}
	}
	body, _ := json.Marshal(list)
	return body
}

func crdOf(group, kind string) *cluster.CRD {
	return &cluster.CRD{
		ObjectMeta: metav1.ObjectMeta{Name: plural(kind) + "." + group, UID: "1", Generation: 1},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group, Scope: apiextensionsv1.ClusterScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: plural(kind), Kind: kind, ListKind: kind + "List"},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: "v1", Served: true, Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object"}},
			}},
		},
		Status: apiextensionsv1.CustomResourceDefinitionStatus{
			Conditions: []apiextensionsv1.CustomResourceDefinitionCondition{{Type: apiextensionsv1.Established, Status: apiextensionsv1.ConditionTrue}},
		},
	}
}

func (f *fakeAPI) FetchCRD(_ context.Context, name string) (crd *cluster.CRD, err error) {
	_, group, _ := strings.Cut(name, ".")
	f.with(func() { crd = crdOf(group, f.groups[group].kind) })
	return crd, nil
}

// Watch delivers the first list and no event, so a later CRD is found only by a new list.
func (f *fakeAPI) Watch(ctx context.Context, watcher cluster.Watcher) error {
	f.with(func() { f.watcher = &watcher })
	_ = f.RelistCRDs(ctx)
	<-ctx.Done()
	return nil
}

func (f *fakeAPI) RelistCRDs(ctx context.Context) error {
	f.mu.Lock()
	groups, watcher := maps.Clone(f.groups), f.watcher
	f.mu.Unlock()
	for name, g := range groups {
		if g.origin == source.CRD {
			watcher.CRD(cluster.CRDEvent{Whole: crdOf(name, g.kind), Summary: crdOf(name, g.kind)})
		}
	}
	origins, err := f.FetchOrigins(ctx)
	watcher.Origins(origins)
	return err
}

func (f *fakeAPI) FetchOrigins(context.Context) (*cluster.Origins, error) {
	origins := &cluster.Origins{Registered: map[schema.GroupVersion]source.Origin{}}
	f.with(func() {
		for name, g := range f.groups {
			if g.origin != source.CRD {
				origins.Registered[schema.GroupVersion{Group: name, Version: "v1"}] = g.origin
			}
		}
	})
	return origins, nil
}

func (f *fakeAPI) CRDNames(context.Context) (map[string]bool, error) {
	return map[string]bool{f.shadowed: true}, nil
}

func (f *fakeAPI) CheckStarted(context.Context) (err error) {
	f.with(func() { err = f.notStarted })
	return err
}

func (*fakeAPI) HasBackend(context.Context, schema.GroupVersion) bool { return false }

// bed is a core before a fake API server, on a fake clock.
type bed struct {
	*testing.T
	withheld withheldKinds
	api      *fakeAPI
	core     *Core
	// options are those of the next core, and ended gets what its Run returns.
	options Options
	ended   chan error
}

func newFakeAPI() *fakeAPI {
	return &fakeAPI{groups: map[string]fakeGroup{
		"": {kind: "Secret", origin: source.BuiltIn}, "apps": {kind: "Deployment", origin: source.BuiltIn},
		"example.com": {kind: "Widget", origin: source.CRD}, "reports.example.com": {kind: "Report", origin: source.Aggregated},
	}}
}

func inBubble(t *testing.T, test func(*bed)) {
	synctest.Test(t, func(t *testing.T) {
		test(&bed{T: t, api: newFakeAPI(), options: Options{RememberUnavailable: true}})
	})
}

// start runs a core until the test ends or stop is called. prepare sees it first.
func (b *bed) start(pool *build.Pool, prepare ...func(*Core)) (stop func()) {
	builder := pool.NewBuilder(prometheus.NewRegistry())
	core := New(Config{
		Options: b.options,
		API:     b.api, Builder: builder, Lists: b.withheld,
	})
	for _, change := range prepare {
		change(core)
	}
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), klog.Logger{}))
	var running sync.WaitGroup
	ended := make(chan error, 1)
	running.Go(func() { ended <- core.Run(ctx) })
	b.core, b.ended = core, ended
	return func() {
		cancel()
		running.Wait()
	}
}

// ready starts a core and waits for its first document.
func (b *bed) ready(prepare ...func(*Core)) {
	b.Cleanup(b.start(build.NewPool(), prepare...))
	b.get("/openapi/v2")
}

// sender is a caller's token and user agent.
type sender struct{ token, agent string }

func (s sender) request(ctx context.Context, target string) *http.Request {
	r := httptest.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	r.Header.Set("Authorization", "Bearer "+s.token)
	r.Header.Set("User-Agent", s.agent)
	if target == "/api" || target == "/apis" {
		r.Header.Set("Accept", aggregatedType+","+jsonType)
	}
	return r
}

// lookUp returns an error where the front would forward.
func (b *bed) lookUp(as sender, path string) (string, reply.Reply, error) {
	ctx, cancel := context.WithTimeout(b.Context(), 28*time.Second)
	defer cancel()
	_, lookUp := b.core.Route(as.request(ctx, path))
	if lookUp == nil {
		return "", reply.Reply{}, reply.ErrNoDocument
	}
	answer, err := lookUp(ctx)
	if err != nil {
		return "", answer, err
	}
	body, err := io.ReadAll(answer.Document.Reader())
	return string(body), answer, err
}

// get returns a confirmed document.
func (b *bed) get(path string) string {
	b.Helper()
	return b.getAs(sender{}, path)
}

func (b *bed) getAs(as sender, path string) string {
	b.Helper()
	body, answer, err := b.lookUp(as, path)
	if err != nil || answer.Unconfirmed != nil {
		b.Fatalf("%s: %v, %v", path, err, answer.Unconfirmed)
	}
	return body
}

func (b *bed) expectIn(body string, texts ...string) {
	b.Helper()
	for _, text := range texts {
		if !strings.Contains(body, text) {
			b.Errorf("%q is missing from %.600s", text, body)
		}
	}
}

// took returns how long do takes on the fake clock.
func took(do func()) time.Duration {
	started := time.Now()
	do()
	return time.Since(started)
}
