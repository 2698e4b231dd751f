package survey

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/protostream"
)

const (
	acceptProtobufV2 = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"
	// maxDocumentBytes is some ten times the document of a cluster with 839 heavy CRDs.
	maxDocumentBytes = 1 << 30

	// Field numbers in gnostic's OpenAPIv2.proto.
	fieldDefinitions = 9
	fieldEntry       = 1
	fieldName        = 1
)

// Documents reads the API server's own /openapi/v2.
type Documents struct {
	client *http.Client
	url    *url.URL
}

// NewDocuments returns a reader for the server in config, reached through client.
func NewDocuments(config *rest.Config, client *http.Client) (*Documents, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	return &Documents{client: client, url: server.JoinPath("openapi", "v2")}, nil
}

// serverFailure is a 5xx reply: the document is broken, not out of our reach.
type serverFailure struct{ status string }

func (e serverFailure) Error() string { return "the API server answers " + e.status }

func (d *Documents) get(ctx context.Context, address *url.URL, accept string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", accept)
	return d.client.Do(request)
}

func (d *Documents) open(ctx context.Context, accept string) (*http.Response, error) {
	response, err := d.get(ctx, d.url, accept)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	if code := response.StatusCode; code == http.StatusServiceUnavailable || code == http.StatusInternalServerError {
		return nil, serverFailure{response.Status}
	}
	return nil, fmt.Errorf("the API server answers %s", response.Status)
}

// Definitions names the definitions in the document, holding one at a time. If
// the API server fails to build it, the result says so and the error is set too.
func (d *Documents) Definitions(ctx context.Context) (diagnose.OpenAPI, error) {
	return d.scan(ctx, func([]byte) error { return nil })
}

// scan also hands each encoded NamedSchema to visit.
func (d *Documents) scan(ctx context.Context, visit func(entry []byte) error) (diagnose.OpenAPI, error) {
	response, err := d.open(ctx, acceptProtobufV2)
	if failure := (serverFailure{}); errors.As(err, &failure) {
		return diagnose.OpenAPI{Failure: failure.Error()}, err
	}
	if err != nil {
		return diagnose.OpenAPI{}, err
	}
	defer response.Body.Close()
	if kind := response.Header.Get("Content-Type"); !strings.Contains(kind, "protobuf") && kind != "application/octet-stream" {
		return diagnose.OpenAPI{}, fmt.Errorf("the API server answers with %q, not protobuf", kind)
	}
	result := diagnose.OpenAPI{Definitions: sets.New[string]()}
	// CRD conditions carry the API server's time, so ours would not compare.
	if result.Date, err = http.ParseTime(response.Header.Get("Date")); err != nil {
		result.Date = time.Now()
	}
	err = protostream.Each(bufio.NewReader(response.Body), func(field protostream.Field) error {
		if field.Number != fieldDefinitions {
			return nil
		}
		return protostream.Repeated(field, fieldEntry, func(entry []byte) error {
			result.Definitions.Insert(definitionName(entry))
			return visit(entry)
		})
	})
	if err == nil && result.Definitions.Len() == 0 {
		err = errors.New("it has no definitions")
	}
	if err != nil {
		return diagnose.OpenAPI{}, fmt.Errorf("reading /openapi/v2: %w", err)
	}
	return result, nil
}

func definitionName(entry []byte) string {
	for len(entry) > 0 {
		number, _, size := protowire.ConsumeField(entry)
		if size < 0 {
			break
		}
		if number == fieldName {
			_, _, tagSize := protowire.ConsumeTag(entry)
			name, _ := protowire.ConsumeString(entry[tagSize:])
			return name
		}
		entry = entry[size:]
	}
	return ""
}
