package harness

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
)

// Accept headers, as client-go sends them.
const (
	AcceptV2Protobuf          = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"
	AcceptAggregatedDiscovery = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList," +
		"application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json"
)

// Reply is a whole HTTP response.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
}

// Expect returns an error that quotes the reply, unless it has the given status.
func (r Reply) Expect(status int) error {
	if r.Status != status {
		return fmt.Errorf("got status %d, want %d: %.500s", r.Status, status, r.Body)
	}
	return nil
}

// Get is Do for a GET.
func Get(ctx context.Context, config *rest.Config, path string, headers ...string) (Reply, error) {
	return Do(ctx, config, http.MethodGet, path, nil, headers...)
}

// Do sends one request, with headers given as name, value, name, value. Unlike client-go it neither
// retries nor follows a redirect, and no status is an error.
func Do(ctx context.Context, config *rest.Config, method, path string, body []byte, headers ...string) (Reply, error) {
	if len(headers)%2 != 0 {
		return Reply{}, fmt.Errorf("header %q has no value", headers[len(headers)-1])
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return Reply{}, err
	}
	request, err := http.NewRequestWithContext(ctx, method, config.Host+path, bytes.NewReader(body))
	if err != nil {
		return Reply{}, err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return Reply{}, fmt.Errorf("%s %s: %w", method, path, err)
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return Reply{Status: response.StatusCode, Header: response.Header, Body: content}, err
}

func probe(ctx context.Context, config *rest.Config, path string) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	reply, err := Get(ctx, config, path)
	if err != nil {
		return err
	}
	return reply.Expect(http.StatusOK)
}
