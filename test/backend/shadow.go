package backend

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"breakwater.dev/breakwater/test/harness"
)

// WaitOutage brings the API server's /openapi/v2 to 503. The backend must be registered and its CRD
// installed, and nothing may have asked for v2 since the API server started.
//
// A request that came before the API server knew both sides would succeed, and freeze v2 instead.
// So this waits for both to show in the v3 index, between which it then alternates.
func (b *Backend) WaitOutage(ctx context.Context) error {
	if err := b.WaitAvailable(ctx, true); err != nil {
		return err
	}
	admin := b.cluster.Config(b.cluster.Admin)
	seen := map[string]bool{}
	err := harness.Until(ctx, func(ctx context.Context) error {
		reply, err := harness.Get(ctx, admin, "/openapi/v3")
		if err != nil {
			return err
		}
		if _, rest, found := strings.Cut(string(reply.Body), "/openapi/v3/apis/"+b.GVK.GroupVersion().String()+"?hash="); found {
			hash, _, _ := strings.Cut(rest, `"`)
			seen[hash] = true
		}
		if len(seen) < 2 {
			return errors.New("the v3 index has not shown both the CRD and the backend")
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := b.WaitV2Fetched(ctx); err != nil {
		return err
	}
	reply, err := harness.Get(ctx, admin, "/openapi/v2")
	if err == nil && reply.Status != http.StatusServiceUnavailable {
		return fmt.Errorf("/openapi/v2 is %d and not 503: was it asked for earlier?", reply.Status)
	}
	return err
}

// WaitV2Fetched waits until the API server holds the backend's present v2, without asking for its own.
func (b *Backend) WaitV2Fetched(ctx context.Context) error {
	// Each request is fetched anew only after the one before it has been stored.
	for range 2 {
		fetches := b.Requests("/openapi/v2")
		err := harness.Until(ctx, func(ctx context.Context) error {
			if b.Requests("/openapi/v2") > fetches {
				return nil
			}
			return errors.Join(errors.New("the API server has not fetched the backend's v2"), b.Nudge(ctx))
		})
		if err != nil {
			return err
		}
	}
	return nil
}
