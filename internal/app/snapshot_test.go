package app

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	kube "k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/openapi"
)

// The file is frozen: it holds one CRD and one aggregated API, as format version 1 stored them.
func TestSnapshotVersion1OpensWhole(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	text := func(document *cache.Document) string {
		content, err := io.ReadAll(document.Reader())
		must(err)
		return string(content)
	}
	saved, err := readSnapshot("testdata/snapshot-v1")
	must(err)
	u, err := newUpstream(t.Context(), upstreamConfig{
		options: NewOptions(), account: &rest.Config{Host: saved.Server}, callers: http.DefaultTransport, metrics: prometheus.NewRegistry(),
	})
	must(err)
	if !u.restore(t.Context(), saved, "cluster") {
		t.Fatal("the snapshot was not restored")
	}

	remembered, err := u.discovery.Memory()
	must(err)
	var version apidiscoveryv2.APIVersionDiscovery
	must(version.Unmarshal(remembered[kube.GroupVersion{Group: "reports.example.com", Version: "v1"}]))
	if len(version.Resources) != 1 || version.Resources[0].Resource != "reports" {
		t.Errorf("it remembers %+v", version)
	}

	state, err := u.schema.Export()
	must(err)
	if len(state.Groups) != 1 || len(saved.Schema.CRDs) != 1 {
		t.Fatalf("it holds %d groups and %d CRDs", len(state.Groups), len(saved.Schema.CRDs))
	}
	v2, err := new(openapi.Assembler).Assemble("v1.34.3", []*openapi.Fragment{state.Groups[0].Fragment, saved.Schema.CRDs[0].Fragments["v1"]})
	must(err)
	asJSON, err := v2.JSON()
	must(err)
	asProtobuf, err := v2.Protobuf()
	must(err)
	for _, document := range []*cache.Document{asJSON, asProtobuf, cache.NewDocument("", state.Groups[0].Document)} {
		if !strings.Contains(text(document), "A remembered kind.") {
			t.Error("the aggregated API's schema is lost")
		}
	}
	if !strings.Contains(text(asJSON), `"com.example.v1.Widget":`) {
		t.Error("the CRD's schema is lost")
	}
}
