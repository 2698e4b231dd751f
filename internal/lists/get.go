package lists

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/printable"
)

const (
	// maxRetries is how often client-go repeats a request whose reply has Retry-After.
	maxRetries   = 10
	maxErrorBody = 16 << 10
	maxMessage   = 1000
)

func failed(summary, message string) Verdict {
	return Verdict{Outcome: Fails, Summary: summary, Message: printable.Short(message, maxMessage)}
}

// isFlowControl spots the reply of the API server's own throttle.
func (v Verdict) isFlowControl() bool {
	return v.Status == http.StatusTooManyRequests && strings.HasPrefix(v.Message, "Too many requests")
}

// fetch asks for a page or a watch, and passes the reply's body to read. It is as patient as
// client-go, so that a request which a client gets through in the end does not count as failed.
func (p *Prober) fetch(ctx context.Context, probe Probe, query url.Values, read func(io.Reader) error) Verdict {
	if probe.Selector != "" {
		query.Set("labelSelector", probe.Selector)
	}
	accept := "application/json"
	if probe.MetadataOnly && query.Has("watch") {
		accept = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadata," + accept
	} else if probe.MetadataOnly {
		accept = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadataList," + accept
	}
	target := probe.url(p.Server)
	target.RawQuery = query.Encode()
	for retries, started := 0, time.Now(); ; retries++ {
		v := p.fetchOnce(ctx, probe, target.String(), accept, read)
		if !v.askedToRetry || retries == maxRetries || time.Since(started)+v.retryAfter > PageTimeout || !delay.Sleep(ctx, v.retryAfter) {
			return v
		}
	}
}

func (p *Prober) fetchOnce(ctx context.Context, probe Probe, target, accept string, read func(io.Reader) error) Verdict {
	ctx, cancel := context.WithTimeout(ctx, probe.PageTimeout)
	defer cancel()
	response, err := p.get(ctx, probe.Caller, target, accept)
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return failureOf(response)
		}
		err = read(response.Body)
	}
	switch {
	case err == nil:
		return Verdict{Outcome: Works}
	case ctx.Err() != nil:
		v := failed("its lists hang", fmt.Sprintf("no answer in %v", probe.PageTimeout))
		v.Hangs = true
		return v
	}
	return failed("its lists are cut off or malformed", err.Error())
}

func (p *Prober) get(ctx context.Context, who caller.Caller, target, accept string) (*http.Response, error) {
	request, err := who.NewRequest(ctx, "list probe", http.MethodGet, target, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", accept)
	return p.Transport.RoundTrip(request)
}

func failureOf(response *http.Response) Verdict {
	code := response.StatusCode
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody)) // The status alone will do.
	var status struct{ Message string }
	_ = json.Unmarshal(body, &status) // A backend's reply need not be a Status.
	v := failed(fmt.Sprintf("its lists fail with status %d", code), cmp.Or(status.Message, strings.TrimSpace(string(body)), http.StatusText(code)))
	v.Status = code
	if code == http.StatusTooManyRequests || code >= http.StatusInternalServerError {
		v.retryAfter, v.askedToRetry = delay.AskedBy(response)
	}
	return v
}
