package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"breakwater.dev/breakwater/openapi"
)

// fetchTimeout is what client-go allows for a discovery request.
const fetchTimeout = 32 * time.Second

const (
	reasonUnreachable = "unreachable"
	reasonThrottled   = "throttled"
	reasonRefused     = "refused"
	reasonServerError = "server_error"
	reasonBadReply    = "bad_reply"
)

// Request asks for a document.
type Request struct {
	Path   string
	Accept string
	// Known holds the entity tags, without quotes, of versions that need not be sent again.
	Known []string
	// ClientAddress is for a document that depends on who asks.
	ClientAddress string
}

// Response is a 200, a 304 or a 404.
type Response struct {
	Status      int
	ContentType string
	// Tag is the entity tag, without quotes.
	Tag  string
	Body []byte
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
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	reply, err := c.get(ctx, request)
	if err != nil {
		c.failures.WithLabelValues(reasonUnreachable).Inc()
		return Response{}, err
	}
	defer reply.Body.Close()

	response := Response{Status: reply.StatusCode, ContentType: reply.Header.Get("Content-Type"), Tag: tagOf(reply)}
	switch reply.StatusCode {
	case http.StatusOK:
		if response.Body, err = readBody(reply); err != nil {
			c.failures.WithLabelValues(reasonBadReply).Inc()
			return Response{}, fmt.Errorf("reading %s: %w", request.Path, err)
		}
		return response, nil
	case http.StatusNotModified, http.StatusNotFound:
		return response, nil
	}

	failure, reason := &StatusError{Path: request.Path, Status: reply.StatusCode}, reasonServerError
	if reply.StatusCode == http.StatusTooManyRequests {
		seconds, _ := strconv.ParseUint(reply.Header.Get("Retry-After"), 10, 16)
		failure.Pause, reason = time.Duration(seconds)*time.Second, reasonThrottled
	} else if reply.StatusCode < http.StatusInternalServerError {
		reason = reasonRefused
	}
	c.failures.WithLabelValues(reason).Inc()
	return Response{}, failure
}

func (c *Cluster) get(ctx context.Context, request Request) (*http.Response, error) {
	target := *c.server
	target.Path, target.RawPath = strings.TrimSuffix(target.Path, "/")+request.Path, ""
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
	return c.documents.Do(r)
}

// tagOf ignores the mark of a weak ETag, which a proxy that compresses adds to the API server's own.
func tagOf(reply *http.Response) string {
	return strings.Trim(strings.TrimPrefix(reply.Header.Get("Etag"), "W/"), `"`)
}

func readBody(reply *http.Response) (content []byte, err error) {
	body := reply.Body
	if reply.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return nil, err
		}
	}
	content, err = io.ReadAll(io.LimitReader(body, openapi.MaxSourceSize+1))
	switch {
	case err != nil:
		return nil, err
	case len(content) > openapi.MaxSourceSize:
		return nil, fmt.Errorf("the document is longer than the limit of %d bytes", openapi.MaxSourceSize)
	case len(content) == 0:
		return nil, errors.New("the document is empty")
	}
	return content, nil
}
