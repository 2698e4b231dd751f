package lists

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/caller"
)

const (
	lastPage  = `{"kind":"List","metadata":{"resourceVersion":"7"},"items":[{"a":[1]},{}]}`
	firstPage = `{"kind":"List","items":null,"metadata":{"resourceVersion":"7","continue":"next"}}`
	refusal   = `{"kind":"Status","message":"reports is forbidden: User \"argo\" cannot list resource \"reports\""}`
)

var server = &url.URL{Scheme: "https", Host: "upstream", Path: "/k8s/c-1"}

type transport func(*http.Request) *http.Response

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) { return t(r), r.Context().Err() }

func answer(status int, body string, headers ...string) *http.Response {
	response := &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}
	for i := 0; i < len(headers); i += 2 {
		response.Header.Set(headers[i], headers[i+1])
	}
	return response
}

// canned is a reply that can be given more than once.
type canned struct {
	status           int
	body, retryAfter string
}

func TestVerdicts(t *testing.T) {
	ok := func(body string) canned { return canned{status: http.StatusOK, body: body} }
	for name, c := range map[string]struct {
		// pages answer the list's requests in turn, and the last answers the rest.
		pages []canned
		// other answers another kind's list and /readyz, and review the access review.
		other, review canned
		builtIn       bool
		want          Outcome
	}{
		"two pages":                 {pages: []canned{ok(firstPage), ok(lastPage)}, want: Works},
		"page two is gone":          {pages: []canned{ok(firstPage), {status: http.StatusGone}}, want: Fails},
		"pages without end":         {pages: []canned{ok(firstPage)}, want: Fails},
		"a login page":              {pages: []canned{ok("<html>")}, want: Fails},
		"half a list":               {pages: []canned{ok(lastPage[:40])}, want: Fails},
		"a Status with 200":         {pages: []canned{ok(refusal)}, want: Fails},
		"no resourceVersion":        {pages: []canned{ok(`{"kind":"List","items":[]}`)}, want: Unwatchable},
		"a backend's 401":           {pages: []canned{{status: http.StatusUnauthorized}}, want: Fails},
		"an expired token":          {pages: []canned{{status: http.StatusUnauthorized}}, other: canned{status: http.StatusUnauthorized}},
		"etcd is down":              {pages: []canned{{status: http.StatusInternalServerError}}, other: canned{status: http.StatusInternalServerError}},
		"a narrow account":          {pages: []canned{{status: http.StatusInternalServerError}}, other: canned{status: http.StatusForbidden}, want: Fails},
		"a retry gets through":      {pages: []canned{{status: http.StatusTooManyRequests, retryAfter: "1"}, ok(lastPage)}, want: Works},
		"no retry gets through":     {pages: []canned{{status: http.StatusTooManyRequests, retryAfter: "1"}}, builtIn: true, want: Fails},
		"flow control":              {pages: []canned{{status: http.StatusTooManyRequests, body: "Too many requests, please try again later."}}, builtIn: true},
		"RBAC":                      {pages: []canned{{status: http.StatusForbidden, body: refusal}}, builtIn: true, want: Forbidden},
		"RBAC, before a backend":    {pages: []canned{{status: http.StatusForbidden, body: refusal}}, review: ok(`{}`), want: Forbidden},
		"a backend's own RBAC":      {pages: []canned{{status: http.StatusForbidden, body: refusal}}, review: ok(`{"status":{"allowed":true}}`), want: Fails},
		"a passing error":           {pages: []canned{{status: http.StatusInternalServerError}, {status: http.StatusInternalServerError}, ok(lastPage)}, builtIn: true, want: Works},
		"constrained impersonation": {pages: []canned{{status: http.StatusForbidden, body: strings.Replace(refusal, "list", "impersonate-on:user-info:list", 1)}}, review: ok(`{"status":{"allowed":true}}`), want: Forbidden},
		"either, with no review":    {pages: []canned{{status: http.StatusForbidden, body: refusal}}, review: canned{status: http.StatusInternalServerError}, want: Forbidden},
	} {
		synctest.Test(t, func(t *testing.T) {
			prober := &Prober{Server: server, Transport: transport(func(r *http.Request) *http.Response {
				reply := c.other
				if strings.HasSuffix(r.URL.Path, "/reports") {
					reply = canned{status: http.StatusBadRequest} // Not the caller's list.
				}
				if r.Method == http.MethodPost {
					reply = c.review
				} else if r.URL.Path == "/k8s/c-1/apis/g/v1/namespaces/n/reports" && r.URL.Query().Get("limit") == "500" && r.URL.Query().Get("labelSelector") == "team=a" {
					reply, c.pages = c.pages[0], c.pages[min(1, len(c.pages)-1):]
				}
				if r.Header.Get("Authorization") != "Bearer token" {
					t.Errorf("%s is not sent as the caller", r.URL)
				}
				return answer(max(reply.status, http.StatusOK), reply.body, "Retry-After", reply.retryAfter)
			})}
			asking := httptest.NewRequest(http.MethodGet, "/", nil)
			asking.Header.Set("Authorization", "Bearer token")
			collection := Collection{Resource: schema.GroupVersionResource{Group: "g", Version: "v1", Resource: "reports"}, Namespace: "n"}
			got := prober.Repeat(t.Context(), Probe{List: List{Collection: collection, Limit: 500, Selector: "team=a"}, Caller: caller.Of(asking), Aggregated: !c.builtIn, PageTimeout: PageTimeout})
			if got.Outcome != c.want || (got.User == "argo") != (c.want == Forbidden) {
				t.Errorf("%s: got %+v, want the outcome %d", name, got, c.want)
			}
		})
	}
}

type witness struct {
	mu    sync.Mutex
	signs []Sign
}

func (*witness) Offers(r schema.GroupVersionResource) (offered, aggregated bool) {
	return r.Resource == "reports" || r.Resource == "namespaces", r.Group != ""
}
func (*witness) Passed(*http.Request) {}
func (w *witness) Saw(_ *http.Request, _ List, sign Sign) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.signs = append(w.signs, sign)
}

type slowReader struct{ io.Reader }

func (s slowReader) Read(p []byte) (int, error) {
	time.Sleep(Silence + time.Second)
	return s.Reader.Read(p)
}

func TestWhatTheObserverSees(t *testing.T) {
	const reports = "/apis/g/v1/reports"
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(packer, lastPage)
	packer.Close()
	cut := func(r io.Reader) io.Reader { return io.MultiReader(r, iotest.ErrReader(io.ErrUnexpectedEOF)) }
	for name, c := range map[string]struct {
		target, body, encoding string
		status                 int
		through                func(io.Reader) io.Reader
		want                   []Sign
	}{
		"a good list":              {target: reports + "?limit=500&resourceVersion=0", body: lastPage},
		"a compressed one":         {target: reports, body: packed.String(), encoding: "gzip"},
		"an error":                 {target: "/api/v1/namespaces?timeout=32s", status: http.StatusInternalServerError, want: []Sign{Failed}},
		"on a later page":          {target: "/apis/g/v1/namespaces/n/reports?continue=x", status: http.StatusGone, want: []Sign{Failed}},
		"a refusal":                {target: reports, status: http.StatusForbidden, want: []Sign{Refused}},
		"an unknown caller":        {target: "/api/v1/namespaces", status: http.StatusUnauthorized},
		"the caller's selector":    {target: reports + "?labelSelector=a", status: http.StatusInternalServerError},
		"the caller's timeout":     {target: reports + "?timeout=1s", status: http.StatusGatewayTimeout},
		"one object":               {target: "/api/v1/namespaces/default", status: http.StatusInternalServerError},
		"a made-up resource":       {target: "/apis/g/v1/other", status: http.StatusNotFound},
		"a cut body":               {target: "/api/v1/namespaces", body: lastPage[:9], through: cut, want: []Sign{Failed}},
		"a body that is no list":   {target: reports, body: "<html>", want: []Sign{Failed}},
		"the same page again":      {target: reports + "?continue=next", body: firstPage, want: []Sign{Failed}},
		"no resourceVersion":       {target: reports, body: `{"kind":"List"}`, want: []Sign{NoVersion}},
		"a slow body":              {target: reports, body: lastPage, through: func(r io.Reader) io.Reader { return slowReader{r} }, want: []Sign{Silent, SlowPage}},
		"a watch":                  {target: reports + "?watch=true", want: []Sign{Watched}},
		"more than the copy holds": {target: reports, body: fmt.Sprintf(`{"kind":"List","metadata":{"resourceVersion":"1"},"items":[%s{}]}`, strings.Repeat("{},", maxUnread))},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := &witness{}
			observer := &Observer{Server: server, Witness: w, Next: transport(func(*http.Request) *http.Response {
				response := answer(max(c.status, http.StatusOK), c.body, "Content-Encoding", c.encoding)
				if c.through != nil {
					response.Body = io.NopCloser(c.through(response.Body))
				}
				return response
			})}
			response, _ := observer.RoundTrip(httptest.NewRequest(http.MethodGet, server.String()+c.target, nil))
			body, _ := io.ReadAll(response.Body)
			response.Body.Close()
			synctest.Wait()
			if string(body) != c.body || !slices.Equal(slices.Compact(w.signs), c.want) || unread.Load() != 0 {
				t.Errorf("%s: saw %v, want %v; the caller got %d bytes, and %d are still held", name, w.signs, c.want, len(body), unread.Load())
			}
		})
	}
}

func FuzzReadPage(f *testing.F) {
	f.Add(firstPage)
	f.Add(lastPage)
	f.Fuzz(func(t *testing.T, body string) {
		if _, err := readPage(strings.NewReader(body), ""); err != nil {
			return
		}
		if _, err := readPage(strings.NewReader(strings.TrimRight(body, " \t\r\n")+"x"), ""); err == nil {
			t.Errorf("%q passes with rubbish after it", body)
		}
	})
}
