package survey

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// busyAPI has 2,000 objects in two pages. One of them changes ten times a second, by two managers in turn.
type busyAPI struct {
	// fields are those that the two managers write.
	fields     [2]string
	wholeLists int
}

func (api *busyAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	query := r.URL.Query()
	if query.Has("watch") {
		events, writer := io.Pipe()
		go api.send(r, writer)
		return &http.Response{StatusCode: http.StatusOK, Body: events}, nil
	}
	item, next := `{"metadata":{"ownerReferences":[{"apiVersion":"apps/v1","kind":"Deployment"}]}}`, "more"
	if !strings.Contains(r.Header.Get("Accept"), "as=Partial") {
		item = `{"data":"` + strings.Repeat("x", 989) + `"}`
		api.wholeLists++
	}
	if query.Has("continue") {
		next = ""
	}
	body := fmt.Sprintf(`{"kind":"List","metadata":{"resourceVersion":"7","continue":%q},"items":[%s]}`, next, item+strings.Repeat(","+item, 999))
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func (api *busyAPI) send(r *http.Request, events *io.PipeWriter) {
	defer events.Close()
	entry := func(turn int) string {
		return fmt.Sprintf(`{"manager":"manager-%d","operation":"Update","time":%q,"fieldsType":"FieldsV1","fieldsV1":{"f:spec":{"f:%s":{}}}}`,
			turn%2, time.Now().UTC().Format(time.RFC3339), api.fields[turn%2])
	}
	for turn := 0; ; turn++ {
		entries := entry(turn)
		if api.fields[0] != api.fields[1] {
			entries += "," + entry(turn+1)
		}
		select {
		case <-time.After(100 * time.Millisecond):
			fmt.Fprintf(events, `{"type":"MODIFIED","object":{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":{"name":"one","managedFields":[%s]}}}`, entries)
		case <-r.Context().Done():
			return
		}
	}
}

func TestWhatAListAndItsWatchShow(t *testing.T) {
	for _, c := range []struct {
		kind                   string
		api                    busyAPI
		fights, wholeLists, kB int
	}{
		{"ConfigMap", busyAPI{fields: [2]string{"size", "size"}}, 1, 1, 2000},
		{"Secret", busyAPI{fields: [2]string{"size", "colour"}}, 0, 0, 158},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, err := newSurvey(&rest.Config{Host: "https://127.0.0.1", Transport: &c.api}, Options{})
			if err != nil {
				t.Fatal(err)
			}
			fights := s.listAsAgent(t.Context(), []kind{{resource: schema.GroupVersionResource{Version: "v1", Resource: "things"}, name: c.kind}})
			if len(fights) != c.fights || c.fights > 0 && fmt.Sprint(fights[0].Managers, fights[0].Fields) != "[manager-0 manager-1] [.spec.size]" {
				t.Errorf("%s: the fights are %+v", c.kind, fights)
			}
			got := s.state.Listed[0]
			if got.Objects != 2000 || got.Bytes/1000 != c.kB || c.api.wholeLists != c.wholeLists || got.Changes < 9 || got.Changes > 10 || !got.Owners.Has(schema.GroupKind{Group: "apps", Kind: "Deployment"}) {
				t.Errorf("%s: after %d lists of whole objects: %+v", c.kind, c.api.wholeLists, got)
			}
		})
	}
}
