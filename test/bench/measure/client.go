// Package measure holds the instruments that the benchmarks and the load jobs share:
// HTTP clients that time requests, percentiles, and readings of a process.
package measure

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/klauspost/compress/gzip"
	"k8s.io/client-go/rest"
)

// ClientTimeout is how long client-go's discovery client waits for a document.
const ClientTimeout = 32 * time.Second

// A Request is a GET in one negotiated form.
type Request struct {
	Path   string
	Accept string
	// UserAgent may be empty.
	UserAgent string
}

// V2 asks for the OpenAPI v2 document as client-go does.
func V2() Request {
	return Request{Path: "/openapi/v2", Accept: "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"}
}

// V2ForArgoCD is the same request from Argo CD's controller.
func V2ForArgoCD() Request {
	r := V2()
	r.UserAgent = "argocd-application-controller/v0.0.0"
	return r
}

// Discovery asks for aggregated discovery as client-go does.
func Discovery() Request {
	return Request{Path: "/apis", Accept: "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"}
}

// JSON asks for any path as JSON.
func JSON(path string) Request { return Request{Path: path, Accept: "application/json"} }

// A Target is a server under test and the bearer token to show it.
type Target struct {
	url   string
	token string
	tls   *tls.Config
}

// NewTarget takes the address, the trusted CA and the token from config.
func NewTarget(config *rest.Config) (Target, error) {
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return Target{}, fmt.Errorf("TLS settings for %s: %w", config.Host, err)
	}
	return Target{url: config.Host, token: config.BearerToken, tls: tlsConfig}, nil
}

// A Client stands for one agent: it shares no HTTP/2 connection with another Client.
type Client struct {
	target    Target
	transport *http.Transport
}

// NewClient returns a client that connects on first use.
func (t Target) NewClient() *Client {
	var protocols http.Protocols
	protocols.SetHTTP2(true)
	// Bodies stay compressed: inflating them would measure the client, not the server.
	return &Client{t, &http.Transport{TLSClientConfig: t.tls.Clone(), Protocols: &protocols, DisableCompression: true}}
}

// Close drops the client's idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Open returns a reply whose body the caller must close. Any status but 200 is an error.
func (c *Client) Open(ctx context.Context, r Request) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.target.url+r.Path, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", r.Accept)
	if r.UserAgent != "" {
		req.Header.Set("User-Agent", r.UserAgent)
	}
	req.Header.Set("Accept-Encoding", "gzip")
	req.Header.Set("Authorization", "Bearer "+c.target.token)
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("GET %s: %w", r.Path, err)
	}
	if resp.StatusCode != http.StatusOK {
		defer resp.Body.Close()
		body, _ := io.ReadAll(io.LimitReader(resp.Body, 300))
		return nil, fmt.Errorf("GET %s: %s: %q", r.Path, resp.Status, body)
	}
	return resp, nil
}

// Time reads a whole reply, throws it away, and returns how long that took, also on failure.
func (c *Client) Time(ctx context.Context, r Request) (time.Duration, error) {
	start := time.Now()
	resp, err := c.Open(ctx, r)
	if err != nil {
		return time.Since(start), err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return time.Since(start), err
}

// A Reply is a whole body and what it cost.
type Reply struct {
	Took      time.Duration // Until the last byte, without inflating.
	WireBytes int
	Body      []byte // Inflated.
}

// Fetch reads a whole reply and keeps it.
func (c *Client) Fetch(ctx context.Context, r Request) (Reply, error) {
	var wire bytes.Buffer
	wire.Grow(8 << 20) // Growing it later would be timed.
	start := time.Now()
	resp, err := c.Open(ctx, r)
	if err != nil {
		return Reply{}, err
	}
	defer resp.Body.Close()
	if _, err := wire.ReadFrom(resp.Body); err != nil {
		return Reply{}, fmt.Errorf("GET %s: %w", r.Path, err)
	}
	reply := Reply{Took: time.Since(start), WireBytes: wire.Len(), Body: wire.Bytes()}
	if resp.Header.Get("Content-Encoding") != "gzip" {
		return reply, nil
	}
	inflater, err := gzip.NewReader(&wire)
	if err == nil {
		reply.Body, err = io.ReadAll(inflater)
	}
	if err != nil {
		return Reply{}, fmt.Errorf("inflating %s: %w", r.Path, err)
	}
	return reply, nil
}
