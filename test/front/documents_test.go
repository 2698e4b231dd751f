package front

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	openapiv3 "github.com/google/gnostic-models/openapiv3"
	"google.golang.org/protobuf/proto"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/kube-openapi/pkg/spec3"

	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

func testV2Forms(t *testing.T, b bed) {
	const protobufType = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"
	for accept, contentType := range map[string]string{
		harness.AcceptV2Protobuf: protobufType,
		protobufType:             protobufType,
		"application/json":       "application/json",
		"*/*":                    "application/json",
	} {
		plain := getOK(t, b.through, "/openapi/v2?timeout=32s", "Accept", accept, "Accept-Encoding", "identity")
		if got := plain.Header.Get("Content-Type"); got != contentType || plain.Header.Get("Content-Encoding") != "" {
			t.Errorf("Accept %s: got headers %v, want uncompressed %s", accept, plain.Header, contentType)
		}
		packed := getOK(t, b.through, "/openapi/v2", "Accept", accept, "Accept-Encoding", "gzip")
		if packed.Header.Get("Content-Encoding") != "gzip" || !bytes.Equal(gunzip(t, packed.Body), plain.Body) {
			t.Errorf("Accept %s: the gzip form is not the plain one compressed", accept)
		}
		expectConditional(t, b, "/openapi/v2", accept)
	}
	if inJSON, inProtobuf := len(getV2(t, b.through).Definitions), len(getV2Protobuf(t, b.through).GetDefinitions().GetAdditionalProperties()); inJSON != inProtobuf || inJSON < 500 {
		t.Errorf("JSON has %d definitions and protobuf %d", inJSON, inProtobuf)
	}
	harness.Must(t, get(t, b.through, "/openapi/v2", "Accept", "text/html").Expect(http.StatusNotAcceptable))

	events, err := b.cluster.AuditEvents()
	harness.Must(t, err)
	for _, event := range events {
		if strings.HasPrefix(event.RequestURI, "/openapi/v2") && event.ResponseStatus.Code == http.StatusOK {
			t.Fatalf("the document came from upstream, asked for by %s, and was not assembled", event.User.Username)
		}
	}
}

func gunzip(t *testing.T, packed []byte) []byte {
	t.Helper()
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	harness.Must(t, err)
	plain, err := io.ReadAll(reader)
	harness.Must(t, err)
	return plain
}

// expectConditional checks that the document's own ETag, and no other, gets a 304. It returns that ETag.
func expectConditional(t *testing.T, b bed, path, accept string) string {
	t.Helper()
	etag := getOK(t, b.through, path, "Accept", accept, "Accept-Encoding", "gzip", "If-None-Match", `"other"`).Header.Get("ETag")
	if etag == "" {
		t.Fatalf("%s has no ETag", path)
	}
	reply := get(t, b.through, path, "Accept", accept, "Accept-Encoding", "gzip", "If-None-Match", etag)
	if reply.Status != http.StatusNotModified || len(reply.Body) != 0 {
		t.Errorf("%s with its ETag: got status %d and %d bytes, want an empty 304", path, reply.Status, len(reply.Body))
	}
	return etag
}

func testV3Hashes(t *testing.T, b bed) {
	index := v3Index(t, b.through)
	for name := range v3Index(t, b.direct) {
		if _, listed := index[name]; !listed {
			t.Errorf("the index lacks %s", name)
		}
	}
	const path = "/openapi/v3/apis/batch/v1"
	advertised := index["apis/batch/v1"].ServerRelativeURL
	parsed, err := url.Parse(advertised)
	harness.Must(t, err)
	hash := parsed.Query().Get("hash")
	if parsed.Path != path || hash == "" {
		t.Fatalf("the index advertises %q", advertised)
	}

	pinned := getOK(t, b.through, advertised, "Accept", "application/json")
	if !strings.Contains(pinned.Header.Get("Cache-Control"), "immutable") || pinned.Header.Get("ETag") != `"`+hash+`"` {
		t.Errorf("with the right hash: got headers %v, want an immutable reply whose ETag is the hash", pinned.Header)
	}
	if decode[spec3.OpenAPI](t, pinned.Body).Components.Schemas["io.k8s.api.batch.v1.Job"] == nil {
		t.Error("the document lacks Job")
	}
	expectSameJSON(t, path, getOK(t, b.direct, path).Body, pinned.Body)
	if latest := getOK(t, b.through, path); !bytes.Equal(latest.Body, pinned.Body) || strings.Contains(latest.Header.Get("Cache-Control"), "immutable") {
		t.Errorf("with no hash: got %d bytes and headers %v, want the same document, not immutable", len(latest.Body), latest.Header)
	}
	if moved := get(t, b.through, path+"?hash=0123"); moved.Status != http.StatusMovedPermanently || moved.Header.Get("Location") != advertised {
		t.Errorf("with a wrong hash: got %d to %q, want 301 to %q", moved.Status, moved.Header.Get("Location"), advertised)
	}
	expectConditional(t, b, path, "application/json")

	document := &openapiv3.Document{}
	harness.Must(t, proto.Unmarshal(getOK(t, b.through, path, "Accept", "application/com.github.proto-openapi.spec.v3@v1.0+protobuf").Body, document))
	if len(document.GetComponents().GetSchemas().GetAdditionalProperties()) == 0 {
		t.Error("the protobuf form has no schemas")
	}
	const missing = "/openapi/v3/apis/missing.example.com/v1"
	harness.Must(t, get(t, b.through, missing).Expect(get(t, b.direct, missing).Status))
}

func testDiscoveryETags(t *testing.T, b bed) {
	expectConditional(t, b, "/api", harness.AcceptAggregatedDiscovery)
	before := expectConditional(t, b, "/apis", harness.AcceptAggregatedDiscovery)

	crd := crdgen.Simple("etag.example.com", "Widget")
	harness.Must(t, b.cluster.InstallCRDs(t.Context(), crd))
	waitDiscovered(t, b, crd, true)
	reply := getOK(t, b.through, "/apis", "Accept", harness.AcceptAggregatedDiscovery, "If-None-Match", before)
	if reply.Header.Get("ETag") == before || len(decode[apidiscoveryv2.APIGroupDiscoveryList](t, reply.Body).Items) == 0 {
		t.Errorf("after a new CRD: got ETag %s, as before", before)
	}
}
