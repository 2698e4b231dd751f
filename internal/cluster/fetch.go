package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/openapi"
)

const (
	// fetchTimeout is what client-go allows for a discovery request, and largeTimeout what the API server allows for any.
	fetchTimeout, largeTimeout = 32 * time.Second, time.Minute
	// These bound a large document, as it is sent and inflated. The v2 of 839 large CRDs has 4 and 41 MB.
	maxLargeSent, maxLargeSize = 48 << 20, 256 << 20
)

const (
	reasonUnreachable = "unreachable"
	reasonThrottled   = "throttled"
	reasonRefused     = "refused"
	reasonServerError = "server_error"
	reasonBadReply    = "bad_reply"
)

// Request asks for a document.
type Request struct {
	Path, Query, Accept string
	// Known holds the entity tags, without quotes, of versions that need not be sent again.
	Known []string
	// ClientAddress is for a document that depends on who asks.
	ClientAddress string
	// Background is for a download that may wait while a slow link is busy.
	Background bool
	// Large keeps the document compressed, in [Response.Document].
	Large bool
}

// Response is a 200, a 304 or a 404.
type Response struct {
	Status      int
	ContentType string
	// Tag is the entity tag, without quotes.
	Tag  string
	Body []byte
	// Document takes the place of Body for a large document.
	Document *cache.Document
}

// StatusError is any other reply.
type StatusError struct {
	Path   string
	Status int
	// Pause is what a throttling server asked for.
	Pause time.Duration
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the API server answered %s with %d %s", e.Path, e.Status, http.StatusText(e.Status))
}

// StatusOf returns the status in a [StatusError], or 0 for any other error.
func StatusOf(err error) int {
	if failure, ok := errors.AsType[*StatusError](err); ok {
		return failure.Status
	}
	return 0
}

// Fetch gets a document, within a limit of time and size.
func (c *Cluster) Fetch(ctx context.Context, request Request) (Response, error) {
	if request.Background {
		if err := c.pacer.wait(ctx); err != nil {
			return Response{}, err
		}
	}
	timeout := fetchTimeout
	if request.Large {
		timeout = largeTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := c.get(ctx, request)
	if err != nil {
		c.countFailure(ctx, reasonUnreachable)
		return Response{}, err
	}
	defer reply.Body.Close()

	response := Response{Status: reply.StatusCode, ContentType: reply.Header.Get("Content-Type"), Tag: tagOf(reply)}
	switch reply.StatusCode {
	case http.StatusOK:
		if response.Body, response.Document, err = c.readBody(reply, request); err != nil {
			c.countFailure(ctx, reasonBadReply)
			return Response{}, fmt.Errorf("reading %s: %w", request.Path, err)
		}
		return response, nil
	case http.StatusNotModified, http.StatusNotFound:
		_, _ = c.pacer.read(http.NoBody, request.Background) // The next download can start.
		return response, nil
	}

	failure, reason := &StatusError{Path: request.Path, Status: reply.StatusCode}, reasonServerError
	if reply.StatusCode == http.StatusTooManyRequests {
		failure.Pause, _ = delay.AskedBy(reply)
		reason = reasonThrottled
	} else if reply.StatusCode < http.StatusInternalServerError {
		reason = reasonRefused
	}
	c.countFailure(ctx, reason)
	return Response{}, failure
}

// countFailure leaves out a fetch that is no longer wanted.
func (c *Cluster) countFailure(ctx context.Context, reason string) {
	if !errors.Is(ctx.Err(), context.Canceled) {
		c.failures.WithLabelValues(reason).Inc()
	}
}

func (c *Cluster) get(ctx context.Context, request Request) (*http.Response, error) {
	target := *c.server
	target.Path, target.RawPath, target.RawQuery = strings.TrimSuffix(target.Path, "/")+request.Path, "", request.Query
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	r.Header.Set("Accept-Encoding", "gzip") // The callers' transport leaves compression to those who use it.
	if request.Accept != "" {
		r.Header.Set("Accept", request.Accept)
	}
	if len(request.Known) > 0 {
		r.Header.Set("If-None-Match", `"`+strings.Join(request.Known, `", "`)+`"`)
	}
	if request.ClientAddress != "" {
		r.Header.Set("X-Forwarded-For", request.ClientAddress)
	}
	return c.http.Do(r)
}

// tagOf ignores the mark of a weak ETag, which a proxy that compresses adds to the API server's own.
func tagOf(reply *http.Response) string {
	return strings.Trim(strings.TrimPrefix(reply.Header.Get("Etag"), "W/"), `"`)
}

// readBody returns the content, or for a large document its compressed form.
func (c *Cluster) readBody(reply *http.Response, request Request) ([]byte, *cache.Document, error) {
	limit, contentType := openapi.MaxSourceSize, reply.Header.Get("Content-Type")
	if request.Large {
		limit = maxLargeSent
	}
	content, err := c.pacer.read(io.LimitReader(reply.Body, int64(limit)+1), request.Background)
	if err == nil && len(content) <= limit && reply.Header.Get("Content-Encoding") == "gzip" {
		if request.Large {
			document, err := cache.FromGzip(contentType, content, maxLargeSize)
			return nil, document, err
		}
		var inflated io.Reader
		if inflated, err = gzip.NewReader(bytes.NewReader(content)); err == nil {
			content, err = io.ReadAll(io.LimitReader(inflated, int64(limit)+1))
		}
	}
	switch {
	case err != nil:
		return nil, nil, err
	case len(content) > limit:
		return nil, nil, fmt.Errorf("the document is longer than the limit of %d bytes", limit)
	case len(content) == 0:
		return nil, nil, errors.New("the document is empty")
	case request.Large:
		return nil, cache.NewDocument(contentType, cache.Compress(content)), nil
	}
	return content, nil, nil
}
