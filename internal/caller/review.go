package caller

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// May asks the API server's authorizer about the caller, with a SelfSubjectAccessReview.
// That is a write, which an admission webhook can fail or stall, so nothing may depend on it alone.
func (c Caller) May(ctx context.Context, server *url.URL, transport http.RoundTripper, spec authorizationv1.SelfSubjectAccessReviewSpec) (bool, error) {
	review := authorizationv1.SelfSubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: authorizationv1.SchemeGroupVersion.String(), Kind: "SelfSubjectAccessReview"}, Spec: spec,
	}
	body, err := json.Marshal(review)
	if err != nil {
		return false, err
	}
	target := server.JoinPath("apis", review.APIVersion, "selfsubjectaccessreviews")
	request, err := c.NewRequest(ctx, "access review", http.MethodPost, target.String(), bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	response, err := transport.RoundTrip(request)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusCreated {
		return false, fmt.Errorf("the API server answered the access review with %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&review); err != nil {
		return false, fmt.Errorf("reading the access review: %w", err)
	}
	return review.Status.Allowed, nil
}
