package lists

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/printable"
)

const (
	// maxRetries is how often client-go repeats a request whose reply has Retry-After.
	maxRetries   = 10
	maxErrorBody = 16 << 10
	maxMessage   = 1000
)

// pageFailure is a page that a client could not have used.
type pageFailure struct {
	status           int
	summary, message string
	// retryAfter is the pause that the server asked for, or nil.
	retryAfter *time.Duration
}

func (f *pageFailure) Error() string { return f.summary }

// isFlowControl spots the reply of the API server's own throttle.
func (f *pageFailure) isFlowControl() bool {
	return f.status == http.StatusTooManyRequests && strings.HasPrefix(f.message, "Too many requests")
}

// getPage is as patient as client-go, so that a list which a client gets through in the end does not count as failed.
func (p *Prober) getPage(ctx context.Context, probe Probe, position string) (page, error) {
	query := url.Values{}
	if probe.Limit > 0 {
		query.Set("limit", strconv.FormatInt(probe.Limit, 10))
	}
	if position != "" {
		query.Set("continue", position)
	}
	target := probe.url(p.Server)
	target.RawQuery = query.Encode()
	for retries, started := 0, time.Now(); ; retries++ {
		current, failure := p.tryPage(ctx, probe, target.String())
		switch {
		case ctx.Err() != nil:
			return page{}, context.Cause(ctx)
		case failure == nil:
			return current, nil
		case failure.retryAfter == nil, retries == maxRetries, time.Since(started)+*failure.retryAfter > PageTimeout:
			return page{}, failure
		}
		select {
		case <-time.After(*failure.retryAfter):
		case <-ctx.Done():
		}
	}
}

func (p *Prober) tryPage(ctx context.Context, probe Probe, target string) (current page, failure *pageFailure) {
	ctx, cancel := context.WithTimeout(ctx, probe.PageTimeout)
	defer cancel()
	response, err := p.get(ctx, probe.Caller, target)
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return page{}, failureOf(response)
		}
		current, err = readPage(response.Body, "")
	}
	switch {
	case err == nil:
		return current, nil
	case ctx.Err() != nil:
		return page{}, &pageFailure{summary: "its lists hang", message: fmt.Sprintf("a page did not arrive within %v", probe.PageTimeout)}
	}
	return page{}, &pageFailure{summary: "its lists are cut off or malformed", message: printable.Short(err.Error(), maxMessage)}
}

func (p *Prober) get(ctx context.Context, who caller.Caller, target string) (*http.Response, error) {
	request, err := who.NewRequest(ctx, "list probe", http.MethodGet, target, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	return p.Transport.RoundTrip(request)
}

func failureOf(response *http.Response) *pageFailure {
	code := response.StatusCode
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody)) // The status alone will do.
	var status struct{ Message string }
	_ = json.Unmarshal(body, &status) // A backend's reply need not be a Status.
	failure := &pageFailure{
		status: code, summary: fmt.Sprintf("its lists fail with status %d", code),
		message: printable.Short(cmp.Or(status.Message, strings.TrimSpace(string(body)), http.StatusText(code)), maxMessage),
	}
	seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	if err == nil && (code == http.StatusTooManyRequests || code >= http.StatusInternalServerError) {
		failure.retryAfter = new(time.Duration(seconds) * time.Second)
	}
	return failure
}
