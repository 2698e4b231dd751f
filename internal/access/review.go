package access

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const reviewPath = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"

// answer is what upstream said to a review.
type answer string

const (
	allowed answer = "allowed"
	// denied: this caller may not read this path.
	denied answer = "denied"
	// rejected: upstream does not accept the credentials, or does not let them ask.
	rejected answer = "rejected"
	failed   answer = "failed"
)

// throttled is a 429.
type throttled struct{ pause time.Duration }

func (throttled) Error() string { return "the API server is throttling this caller" }

// RetryAfter returns the pause that upstream asked for.
func (t throttled) RetryAfter() time.Duration { return t.pause }

// review asks upstream, as the caller, whether the caller may read the path.
func (c *Checker) review(ctx context.Context, credentials http.Header, q question) (answer, error) {
	review := authorizationv1.SelfSubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: authorizationv1.SchemeGroupVersion.String(), Kind: "SelfSubjectAccessReview"},
		Spec:     authorizationv1.SelfSubjectAccessReviewSpec{NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: q.verb, Path: q.path}},
	}
	body, err := json.Marshal(review)
	if err != nil {
		return failed, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.upstream.Server.JoinPath(reviewPath).String(), bytes.NewReader(body))
	if err != nil {
		return failed, err
	}
	request.Header = credentials
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "breakwater (access review)")

	response, err := c.upstream.Transport.RoundTrip(request)
	if err != nil {
		return failed, err
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case status == http.StatusTooManyRequests:
		seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
		return failed, throttled{pause: min(time.Duration(max(seconds, 1))*time.Second, time.Minute)}
	case status >= http.StatusInternalServerError:
		return failed, fmt.Errorf("the API server answered the access review with %d %s", status, http.StatusText(status))
	case status != http.StatusOK && status != http.StatusCreated:
		return rejected, nil
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&review); err != nil {
		return failed, fmt.Errorf("reading the access review: %w", err)
	}
	if review.Status.Allowed {
		return allowed, nil
	}
	return denied, nil
}
