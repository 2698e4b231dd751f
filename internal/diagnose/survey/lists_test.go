package survey

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/diagnose"
)

// answer is a reply. The code 0 never comes.
type answer struct {
	code int
	body string
}

// fakeAPI answers for things.g by its function, and soundly for all else.
type fakeAPI func(*http.Request) answer

var (
	lastPage = answer{200, `{"kind":"List","items":[{"metadata":{}}],"metadata":{"resourceVersion":"7"}}`}
	event    = answer{200, `{"type":"ADDED","object":{}}`}
)

func (f fakeAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	reply := lastPage
	switch {
	case strings.HasSuffix(r.URL.Path, "/things"):
		reply = f(r)
	case r.URL.Query().Has("watch"):
		reply = event
	case strings.HasSuffix(r.URL.Path, "/v1"):
		reply = answer{200, `{"resources":[{"name":"things"}]}`}
	}
	if reply.code == 0 {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	if reply == event {
		// A watch stays open.
		stream, writer := io.Pipe()
		context.AfterFunc(r.Context(), func() { writer.CloseWithError(r.Context().Err()) })
		return &http.Response{StatusCode: reply.code, Body: io.NopCloser(io.MultiReader(strings.NewReader(reply.body), stream))}, nil
	}
	recorder := httptest.NewRecorder()
	recorder.Header().Set("Content-Type", "application/json")
	recorder.WriteHeader(reply.code)
	_, err := io.WriteString(recorder, reply.body)
	return recorder.Result(), err
}

func TestAKindIsJudgedByItsOutcome(t *testing.T) {
	next := func(token string) answer {
		return answer{200, `{"kind":"List","metadata":{"continue":"` + token + `"}}`}
	}
	for name, c := range map[string]struct {
		// pages are given in turn, and the last again and again.
		pages      []answer
		watch      answer
		aggregated bool
		want       string
	}{
		"sound":             {pages: []answer{next("a"), lastPage}, aggregated: true, want: "passed"},
		"fails twice":       {pages: []answer{{500, ""}, {500, ""}, lastPage}, want: "passed"},
		"keeps failing":     {pages: []answer{{500, `{"message":"no key"}`}}, want: "unlistable-resource: Listing things.g (v1) fails: 500 Internal Server Error: no key"},
		"never ends":        {pages: []answer{next("a")}, want: "page 2: the server gave the same continue token twice"},
		"is too long":       {pages: []answer{next("a"), next("b"), next("c")}, want: "not checked: lists of every kind: things.g (v1): not read to its end, which is past page 3; raise --max-pages"},
		"is no list":        {pages: []answer{{200, `{}`}}, want: "not a Kubernetes list"},
		"hangs":             {pages: []answer{{}}, aggregated: true, want: "unlistable-resource: Listing things.g (v1) fails: no answer in 10s"},
		"is throttled":      {pages: []answer{{429, "Too many requests, please try again later."}}, want: "not checked"},
		"is forbidden":      {pages: []answer{{403, `{"message":"User \"u\" cannot list resource"}`}}, want: "forbidden-resource"},
		"refuses a watch":   {pages: []answer{lastPage}, watch: answer{405, ""}, want: "unwatchable-resource"},
		"ends a watch soon": {pages: []answer{lastPage}, watch: answer{200, `{"type":"ERROR","object":{"message":"too old"}}`}, aggregated: true, want: "too old"},
	} {
		synctest.Test(t, func(t *testing.T) {
			asked := 0
			s, err := newSurvey(&rest.Config{Host: "https://127.0.0.1", Transport: fakeAPI(func(r *http.Request) answer {
				if r.URL.Query().Has("watch") {
					return cmp.Or(c.watch, event)
				}
				asked++
				return c.pages[min(asked, len(c.pages))-1]
			})}, Options{MaxPages: 3})
			if err != nil {
				t.Fatal(err)
			}
			things := schema.GroupVersionResource{Group: "g", Version: "v1", Resource: "things"}
			if c.aggregated {
				s.state.APIServices = []diagnose.APIService{{GroupVersion: things.GroupVersion()}}
			}
			s.state.Coverage.Read(diagnose.InputDiscovery, diagnose.InputLists)
			s.listAsAgent(t.Context(), []kind{{resource: things}, {resource: things.GroupVersion().WithResource("others")}})
			got, report := "passed", diagnose.Run(&s.state)
			for _, check := range report.Checks {
				if check.Rule == "unlistable-resource" && len(check.Gaps) > 0 {
					got = "not checked: " + check.Gaps[0]
				}
			}
			for _, finding := range report.Findings {
				got = fmt.Sprintf("%s: %s", finding.Rule, finding.Evidence[0])
			}
			if !strings.Contains(got, c.want) {
				t.Errorf("a kind that %s: want %q, got %q", name, c.want, got)
			}
		})
	}
}
