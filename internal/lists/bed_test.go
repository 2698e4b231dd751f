package lists

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/discovery"
)

const (
	widgets  = "/apis/g/v1/widgets"
	crdsPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	aCRD     = `{"metadata":{"name":"widgets.g"},"spec":{"versions":[{"served":true}]},"status":{"storedVersions":["v1beta1"]}}`
)

// record is a [Record] in memory.
type record struct {
	mu              sync.Mutex
	kinds           []Withheld
	noHold, notIdle error
}

func (r *record) Kinds(context.Context) []Withheld {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.kinds
}

func (r *record) Update(_ context.Context, edit func([]Withheld) []Withheld) error {
	time.Sleep(100 * time.Millisecond)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kinds = edit(slices.Clone(r.kinds))
	return nil
}

func (r *record) CheckHold(context.Context) error                   { return r.noHold }
func (r *record) CheckIdle(context.Context, schema.GroupKind) error { return r.notIdle }

// bed is an API server in memory, with trackers in front of it. It runs on a fake clock.
type bed struct {
	*testing.T
	record record
	config Config
	// aggregated says that an extension server has the group g.
	aggregated bool

	mu      sync.Mutex
	catalog *discovery.Catalog
	// faults answer the requests whose paths start with their keys, unless they return nil.
	faults   map[string]transport
	requests []string
}

func inBubble(t *testing.T, test func(*bed)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bed{T: t, faults: map[string]transport{}, catalog: &discovery.Catalog{}}
		b.config = Config{Server: server, Callers: transport(b.serve), APIs: b, Record: &b.record}
		b.discover("Current", "v1", "v1beta1")
		test(b)
	})
}

// discover gives the group g these versions, each with widgets and the read-only gauges.
func (b *bed) discover(freshness string, versions ...string) {
	const contentType = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
	resource := func(plural, kind, verbs string) string {
		return fmt.Sprintf(`{"resource":%q,"responseKind":{"kind":%q},"verbs":["get","list","watch"%s]}`, plural, kind, verbs)
	}
	for i, version := range versions {
		versions[i] = fmt.Sprintf(`{"version":%q,"freshness":%q,"resources":[%s,%s]}`, version, freshness, resource("widgets", "Widget", `,"create"`), resource("gauges", "Gauge", ""))
	}
	document := func(key discovery.Key, groups string) *discovery.Document {
		d, err := discovery.NewDocument(key, contentType, "", []byte(`{"kind":"APIGroupDiscoveryList","apiVersion":"apidiscovery.k8s.io/v2","items":[`+groups+`]}`))
		if err != nil {
			b.Fatal(err)
		}
		return d
	}
	apis, core := discovery.CatalogKeys()
	catalog, err := b.Catalog().Next(document(apis, fmt.Sprintf(
		`{"metadata":{"name":"g"},"versions":[%s]},{"metadata":{"name":"apiextensions.k8s.io"},"versions":[{"version":"v1","resources":[%s]}]}`,
		strings.Join(versions, ","), resource("customresourcedefinitions", "CustomResourceDefinition", `,"create"`))), document(core, ""))
	if err != nil {
		b.Fatal(err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.catalog = catalog
}

func (b *bed) Catalog() *discovery.Catalog {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.catalog
}

func (b *bed) MayBeAggregated(gv schema.GroupVersion) bool { return b.aggregated && gv.Group == "g" }

func (b *bed) serve(r *http.Request) *http.Response {
	path, query := strings.TrimPrefix(r.URL.Path, server.Path), r.URL.Query()
	b.mu.Lock()
	b.requests = append(b.requests, path)
	var fault transport
	for prefix, f := range b.faults {
		if strings.HasPrefix(path, prefix) {
			fault = f
		}
	}
	b.mu.Unlock()
	if strings.Contains(r.Header.Get("Authorization"), "forged") {
		return answer(http.StatusUnauthorized, "")
	}
	if fault != nil {
		if response := fault(r); response != nil {
			return response
		}
	}
	switch {
	case query.Get("fieldSelector") == "metadata.name=widgets.g" && query.Get("resourceVersion") == "0":
		return answer(http.StatusOK, "ADDED\n")
	case caller.IsWatch(r):
		response := answer(http.StatusOK, "")
		reader, writer := io.Pipe()
		context.AfterFunc(r.Context(), func() { writer.CloseWithError(r.Context().Err()) })
		response.Body = reader
		return response
	case path == crdsPath:
		return answer(http.StatusOK, `{"kind":"List","metadata":{"resourceVersion":"7"},"items":[`+aCRD+`]}`)
	case strings.HasPrefix(path, crdsPath):
		return answer(http.StatusOK, aCRD)
	}
	return answer(http.StatusOK, lastPage)
}

// setFault ends the fault if it is nil.
func (b *bed) setFault(prefix string, fault transport) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.faults[prefix] = fault; fault == nil {
		delete(b.faults, prefix)
	}
}

func failWith(status int, message string) transport {
	return func(*http.Request) *http.Response { return answer(status, fmt.Sprintf(`{"message":%q}`, message)) }
}

// count returns how many requests for these paths have arrived since the last call.
func (b *bed) count(paths ...string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	count := len(slices.DeleteFunc(b.requests, func(p string) bool { return !slices.Contains(paths, p) }))
	b.requests = nil
	return count
}

// replica starts a tracker, which stops with the test or when stop is called.
func (b *bed) replica() (t *Tracker, stop func()) {
	config := b.config
	config.Metrics = prometheus.NewRegistry()
	t = NewTracker(config)
	ctx, stop := context.WithCancel(klog.NewContext(b.Context(), klog.Logger{}))
	go t.Run(ctx)
	return t, stop
}

// client sends requests as one program.
type client struct {
	*bed
	token, program string
}

func (b *bed) argo(signature string) client {
	claims := base64.RawURLEncoding.EncodeToString([]byte(`{"sub":"system:serviceaccount:argocd:controller"}`))
	return client{bed: b, token: "h." + claims + "." + signature, program: "argocd-application-controller/v3"}
}

func (c client) request(ctx context.Context, target string) *http.Request {
	r := httptest.NewRequestWithContext(ctx, http.MethodGet, server.String()+target, nil)
	r.Header.Set("Authorization", "Bearer "+c.token)
	r.Header.Set("User-Agent", c.program)
	return r
}

func (c client) get(t *Tracker, target string) (status int, body string) {
	ctx, cancel := context.WithTimeout(c.Context(), time.Minute)
	defer cancel()
	response, err := t.RoundTrip(c.request(ctx, target))
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	content, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(content)
}

// discovers returns what discovery keeps from the client: "widgets", or "widgets as v1beta1".
func (c client) discovers(t *Tracker) string {
	var kinds []string
	for _, f := range t.WithheldFrom(c.Context(), c.request(c.Context(), "/apis"), func(schema.GroupVersion) bool { return true }) {
		kinds = append(kinds, strings.TrimSuffix(f.Resource.Resource+" as "+f.StoredVersion, " as "))
	}
	return strings.Join(kinds, ", ")
}

// failsToLoad makes the lists of a load that ends at the list of target.
func (c client) failsToLoad(t *Tracker, target string) {
	c.Helper()
	t.WithheldFrom(c.Context(), c.request(c.Context(), "/version"), func(schema.GroupVersion) bool { return false })
	c.get(t, crdsPath+"?limit=500")
	if status, _ := c.get(t, target); status == http.StatusOK {
		c.Fatalf("the list %s has not failed", target)
	}
}

// watchCRDs resumes its watch whenever that ends cleanly, and calls onEvent for each event.
func (c client) watchCRDs(t *Tracker, onEvent func()) (stop func()) {
	ctx, stop := context.WithCancel(c.Context())
	go func() {
		for err := io.EOF; err == io.EOF; { //nolint:errorlint // Only a bare EOF is a clean end.
			var response *http.Response
			if response, err = t.RoundTrip(c.request(ctx, crdsPath+"?watch=true&resourceVersion=7")); err != nil {
				return
			}
			for err == nil {
				var n int
				if n, err = response.Body.Read(make([]byte, 100)); n > 0 {
					onEvent()
				}
			}
			response.Body.Close()
		}
	}()
	synctest.Wait()
	return stop
}

func (b *bed) expect(what, got, want string) {
	b.Helper()
	if got != want && (want == "" || !strings.Contains(got, want)) {
		b.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func (b *bed) reports(t *Tracker) string {
	var lines []string
	for _, r := range t.Reports() {
		lines = append(lines, fmt.Sprintf("%s %s withheld=%t stale=%t %s", r.Resource.Resource, r.Outcome, r.Withheld, r.StaleCache, r.Obstacle))
	}
	return strings.Join(lines, "; ")
}
