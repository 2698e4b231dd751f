package core

import (
	"context"
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/reply"
)

// schemaHeadStart returns the head start of an OpenAPI document.
func (s *served) schemaHeadStart() time.Duration {
	switch {
	case s.schema.assembled != nil:
		return readyHeadStart
	case s.suspended != nil, s.schema.err != nil:
		return 0
	case s.restored:
		return restoredHeadStart
	}
	return coldHeadStart
}

// race returns Breakwater's own answer, or the API server's if that comes first. upstream must fail
// unless that answer is good. If both fail, the error is own's, and the request is forwarded. So it is at once
// if the API server does not know Breakwater's account, since own is then not worth waiting for.
func race[T any](ctx context.Context, headStart time.Duration, own, upstream func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var theirs T
	won := make(chan bool, 1)
	asking := time.AfterFunc(headStart, func() {
		var err error
		if theirs, err = build.Guard(func() (T, error) { return upstream(ctx) }); err == nil || isUnauthorized(err) {
			cancel()
		} else if ctx.Err() == nil {
			klog.FromContext(ctx).V(2).Info("Waiting for Breakwater's own document, since the API server's is not good", "cause", err)
		}
		won <- err == nil
	})
	ours, err := own(ctx)
	if err == nil || errors.Is(err, reply.ErrNoDocument) {
		asking.Stop()
		return ours, err
	}
	if wasAsked := headStart == 0 || !asking.Stop(); wasAsked && <-won {
		return theirs, nil
	}
	return ours, err
}

func isUnauthorized(err error) bool {
	return cluster.StatusOf(err) == http.StatusUnauthorized || apierrors.IsUnauthorized(err)
}
