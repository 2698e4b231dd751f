package lists

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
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

func TestWhichRepliesRaiseASuspicion(t *testing.T) {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(packer, lastPage)
	packer.Close()
	cut := func(r io.Reader) io.Reader { return io.MultiReader(r, iotest.ErrReader(io.ErrUnexpectedEOF)) }
	for name, c := range map[string]struct {
		target, body, encoding string
		status                 int
		through                func(io.Reader) io.Reader
		fromKubectl, suspected bool
	}{
		"a good list":            {target: widgets + "?limit=500", body: lastPage},
		"a compressed one":       {target: widgets, body: packed.String(), encoding: "gzip"},
		"an error":               {target: widgets + "?timeout=32s", status: http.StatusInternalServerError, suspected: true},
		"another client's error": {target: widgets + "?resourceVersion=0", status: http.StatusInternalServerError, fromKubectl: true, suspected: true},
		"on a later page":        {target: "/apis/g/v1/namespaces/n/widgets?continue=x", status: http.StatusGone, suspected: true},
		"a refusal":              {target: widgets, status: http.StatusForbidden, suspected: true},
		"a person's refusal":     {target: widgets, status: http.StatusForbidden, fromKubectl: true},
		"an unknown caller":      {target: crdsPath, status: http.StatusUnauthorized},
		"a person's selector":    {target: widgets + "?labelSelector=a", status: http.StatusInternalServerError, fromKubectl: true},
		"a malformed selector":   {target: widgets + "?labelSelector=!", status: http.StatusBadRequest},
		"the caller's timeout":   {target: widgets + "?timeout=1s", status: http.StatusGatewayTimeout},
		"one object":             {target: widgets + "/a", status: http.StatusInternalServerError},
		"a made-up resource":     {target: "/apis/g/v1/other", status: http.StatusNotFound},
		"a cut body":             {target: crdsPath, body: lastPage[:9], through: cut, suspected: true},
		"a body that is no list": {target: widgets, body: "<html>", suspected: true},
		"the same page again":    {target: widgets + "?continue=next", body: firstPage, suspected: true},
		"no resourceVersion":     {target: widgets, body: `{"kind":"List"}`, suspected: true},
		"a long page":            {target: widgets, body: fmt.Sprintf(`{"kind":"List","metadata":{"resourceVersion":"1"},"items":[%s{}]}`, strings.Repeat("{},", 100_000))},
	} {
		inBubble(t, func(b *bed) {
			b.aggregated = true
			tracker, _ := b.replica()
			b.setFault("/apis", func(*http.Request) *http.Response {
				response := answer(max(c.status, http.StatusOK), c.body, "Content-Encoding", c.encoding)
				if c.through != nil {
					response.Body = io.NopCloser(c.through(response.Body))
				}
				return response
			})
			sender := b.argo("1")
			if c.fromKubectl {
				sender.program = "kubectl"
			}
			_, body := sender.get(tracker, c.target)
			time.Sleep(10 * time.Second)
			if probed := b.count("/api/v1/serviceaccounts", "/api/v1/namespaces/n/serviceaccounts") > 0; body != c.body || probed != c.suspected {
				t.Errorf("%s: probed: %t; the caller got %d bytes", name, probed, len(body))
			}
		})
	}
}

func TestAClientThatLeavesInMidListRaisesNoSuspicion(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.aggregated = true
		tracker, _ := b.replica()
		b.setFault("/apis", func(*http.Request) *http.Response { return answer(http.StatusOK, lastPage) })
		response, err := tracker.RoundTrip(b.argo("1").request(b.Context(), widgets))
		if err != nil {
			b.Fatal(err)
		}
		read, _ := response.Body.Read(make([]byte, 9))
		response.Body.Close()
		time.Sleep(10 * time.Second)
		if probes := b.count("/api/v1/serviceaccounts"); read != 9 || probes > 0 {
			b.Errorf("it read %d bytes, and that caused %d probes", read, probes)
		}
	})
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
