package access

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/reply"
)

// answer is what the API server said of a caller and a path.
type answer string

const (
	allowed answer = "allowed"
	// denied: this caller may not read this path.
	denied answer = "denied"
	// rejected: the API server does not accept the credentials.
	rejected answer = "rejected"
	failed   answer = "failed"
)

// unservableType is a media type that no server offers, so that the API server builds no document for the check.
const unservableType = "application/vnd.breakwater.access-check"

// throttled is a 429.
type throttled struct{ pause time.Duration }

func (throttled) Error() string { return "the API server is throttling this caller" }

// ask reads the path as the caller, which no admission webhook can hold up. A backend can hold that read up, or
// fail it, so a SelfSubjectAccessReview is then tried as well. The first of the two to give an answer counts.
func (c *Checker) ask(ctx context.Context, who caller.Caller, q question) (answer, error) {
	type outcome struct {
		answer answer
		err    error
	}
	outcomes := make(chan outcome, 2)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		said, err := c.read(ctx, who, q)
		outcomes <- outcome{said, err}
	}()
	var first outcome
	select {
	case first = <-outcomes:
		if _, throttling := errors.AsType[throttled](first.err); first.err == nil || throttling {
			return first.answer, first.err
		}
	case <-time.After(reply.Patience / 2):
	}
	go func() {
		said, err := c.review(ctx, who, q)
		outcomes <- outcome{said, err}
	}()
	if first.err == nil {
		if first = <-outcomes; first.err == nil {
			return first.answer, nil
		}
	}
	second := <-outcomes
	if second.err != nil {
		second.err = first.err
	}
	return second.answer, second.err
}

func (c *Checker) read(ctx context.Context, who caller.Caller, q question) (answer, error) {
	target := *c.upstream.Server
	target.Path, target.RawPath = strings.TrimSuffix(target.Path, "/")+q.path, ""
	request, err := who.NewRequest(ctx, "access check", q.method, target.String(), nil)
	if err != nil {
		return failed, err
	}
	request.Header.Set("Accept", unservableType)
	request.Header.Set("If-None-Match", "*") // The v3 index ignores Accept.
	response, err := c.upstream.Transport.RoundTrip(request)
	if err != nil {
		return failed, err
	}
	defer response.Body.Close()
	return judge(response)
}

// judge takes a reply for a yes only if it comes from behind the API server's authorizer, and not from a gateway before it.
func judge(response *http.Response) (answer, error) {
	switch response.StatusCode {
	case http.StatusUnauthorized:
		return rejected, nil
	case http.StatusForbidden:
		return denied, nil
	case http.StatusTooManyRequests:
		pause, _ := delay.AskedBy(response)
		return failed, throttled{pause: min(max(pause, time.Second), time.Minute)}
	case http.StatusOK, http.StatusNotModified, http.StatusNotFound, http.StatusNotAcceptable:
		if response.Header.Get("Audit-Id") != "" {
			return allowed, nil
		}
	case http.StatusServiceUnavailable:
		// A dead aggregated API. Flow control is the last step before the authorizer, and neither answers 503.
		if response.Header.Get(flowcontrolv1.ResponseHeaderMatchedFlowSchemaUID) != "" {
			return allowed, nil
		}
	}
	return failed, fmt.Errorf("the access check was answered with %d %s", response.StatusCode, http.StatusText(response.StatusCode))
}

func (c *Checker) review(ctx context.Context, who caller.Caller, q question) (answer, error) {
	may, err := who.May(ctx, c.upstream.Server, c.upstream.Transport, authorizationv1.SelfSubjectAccessReviewSpec{
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: strings.ToLower(q.method), Path: q.path},
	})
	switch {
	case err != nil:
		return failed, err
	case may:
		return allowed, nil
	}
	return denied, nil
}
