package build

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/gnostic-models/compiler"
	gnostic "github.com/google/gnostic-models/openapiv3"
	yaml "go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"k8s.io/kube-openapi/pkg/spec3"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/source"
	"breakwater.dev/breakwater/openapi"
)

const (
	jsonType       = "application/json"
	v3ProtobufType = "application/com.github.proto-openapi.spec.v3.v1.0+protobuf"
	// CRDTitle marks a v3 document that the API server built from CRDs.
	CRDTitle = "Kubernetes CRD Swagger"
)

// Document is one of the API server's v3 documents, byte for byte. Clusters share it, so it must not be changed.
type Document struct {
	Hash, Title string
	Chunk       cache.Chunk
	JSON        *cache.Document
	// Protobuf is made on first use, since hardly any client asks for it.
	Protobuf *Form
	// Fragment is its v2 form, or Refusal says why it has none. A CRD group's document has neither.
	Fragment *openapi.Fragment
	Refusal  error
	// Kinds holds the kinds that a CRD group's document defines.
	Kinds map[string]bool
}

// V3 builds the v2 form of a v3 document. It fails if clients could not read even the v3 document.
func (b *Builder) V3(ctx context.Context, input openapi.V3Source) (*Document, error) {
	hash := HashOf(input.JSON)
	return b.document(ctx, sourceKey(input.Path, input.BuiltIn, hash), hash, input.JSON, func(d *Document) (err error) {
		d.Fragment, d.Refusal = b.metrics.timeBuild(originOf(input, d.Title), func() (*openapi.Fragment, error) { return openapi.FromV3(input) })
		if d.Refusal != nil {
			_, err = openapi.ParseV3(input.JSON)
		}
		return err
	})
}

// SharedBuiltIn returns a built-in API's document if another cluster has it already, or else nil.
func (b *Builder) SharedBuiltIn(ctx context.Context, path, hash string) *Document {
	shared, _ := b.pool.documents.Get(ctx, sourceKey(path, true, hash), func() (*Document, error) { return nil, errNotShared })
	return shared
}

var errNotShared = errors.New("no cluster has this document")

// Verbatim checks the v3 document of a CRD group, whose v2 form comes from the CRDs themselves.
func (b *Builder) Verbatim(ctx context.Context, body []byte) (*Document, error) {
	hash := HashOf(body)
	return b.document(ctx, sha256.Sum256([]byte(hash)), hash, body, func(d *Document) error {
		parsed, err := openapi.ParseV3(body)
		if err == nil {
			d.Kinds = definedKinds(parsed)
		}
		return err
	})
}

func (b *Builder) document(ctx context.Context, key cache.Key, hash string, body []byte, fill func(*Document) error) (*Document, error) {
	return b.pool.documents.Get(ctx, key, func() (*Document, error) {
		cost := costOfJSON(body)
		return run(ctx, b.pool.laneFor(cost), cost, func() (*Document, error) {
			d := &Document{Hash: hash, Title: TitleOf(body)}
			if err := fill(d); err != nil {
				return nil, err
			}
			d.setContent(b.pool, cache.Compress(body))
			return d, nil
		})
	})
}

// RestoreDocument takes up a document from a snapshot. f is nil if another release built its fragment.
func (b *Builder) RestoreDocument(path string, builtIn bool, hash, title string, chunk cache.Chunk, f *openapi.Fragment) *Document {
	d := &Document{Hash: hash, Title: title, Fragment: f}
	d.setContent(b.pool, chunk)
	if f == nil {
		return d // In the store it would pass for a finished build.
	}
	return b.pool.documents.Put(sourceKey(path, builtIn, hash), d)
}

func (d *Document) setContent(pool *Pool, chunk cache.Chunk) {
	d.Chunk, d.JSON = chunk, cache.NewDocument(jsonType, chunk).WithTag(d.Hash)
	d.Protobuf = newForm(func() (*cache.Document, error) {
		// The content is compressed until the work starts, so the estimate is that of the densest real documents.
		cost := costPerByteOfProtobuf * d.JSON.Size()
		return run(context.Background(), pool.laneFor(cost), cost, d.toProtobuf)
	})
}

func sourceKey(path string, builtIn bool, hash string) cache.Key {
	return sha256.Sum256(fmt.Appendf(nil, "%q %t %s", path, builtIn, hash))
}

// originOf labels a build in the metrics.
func originOf(input openapi.V3Source, title string) source.Origin {
	switch {
	case input.BuiltIn || strings.Count(input.Path, "/") != 2: // Such as "version" and "apis/apps".
		return source.BuiltIn
	case title == CRDTitle:
		return source.CRD
	default:
		return source.Aggregated
	}
}

const costPerByteOfProtobuf = 60

func (d *Document) toProtobuf() (*cache.Document, error) {
	body := make([]byte, d.JSON.Size())
	if _, err := io.ReadFull(d.JSON.Reader(), body); err != nil {
		return nil, err
	}
	body, err := toV3Protobuf(body)
	if err != nil {
		return nil, fmt.Errorf("encoding an OpenAPI v3 document as protobuf: %w", err)
	}
	return cache.NewDocument(v3ProtobufType, cache.Compress(body)).WithTag(d.Hash), nil
}

// toV3Protobuf converts as the API server does, but without the library's process-wide lock.
func toV3Protobuf(body []byte) ([]byte, error) {
	var parsed yaml.Node
	if err := yaml.Unmarshal(body, &parsed); err != nil {
		return nil, err
	}
	root := parsed.Content[0]
	document, err := gnostic.NewDocument(root, compiler.NewContext("$root", root, nil))
	if err != nil {
		return nil, err
	}
	return proto.Marshal(document)
}

func definedKinds(document *spec3.OpenAPI) map[string]bool {
	kinds := map[string]bool{}
	if document.Components == nil {
		return kinds
	}
	for _, definition := range document.Components.Schemas {
		var claimed []struct{ Kind string }
		if definition != nil && definition.Extensions.GetObject("x-kubernetes-group-version-kind", &claimed) == nil {
			for _, claim := range claimed {
				kinds[claim.Kind] = true
			}
		}
	}
	return kinds
}

// HashOf returns the hash that the API server gives the same bytes.
func HashOf(body []byte) string { return fmt.Sprintf("%X", sha512.Sum512(body)) }

// TitleOf returns a document's info.title, or "". It stops there, near the start of a document of megabytes.
func TitleOf(body []byte) string {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body))
	for _, member := range []string{"info", "title"} {
		if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
			return ""
		}
		for {
			name, err := decoder.ReadToken()
			if err != nil || name.Kind() != '"' {
				return ""
			}
			if name.String() == member {
				break
			}
			if decoder.SkipValue() != nil {
				return ""
			}
		}
	}
	token, err := decoder.ReadToken()
	if err != nil || token.Kind() != '"' {
		return ""
	}
	return token.String()
}
