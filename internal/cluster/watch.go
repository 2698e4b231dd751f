package cluster

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/delay"
)

// Watcher is told what [Cluster.Watch] sees.
type Watcher struct {
	// Known holds summaries from an earlier run. No event follows for one that has not changed.
	Known []*CRD
	CRD   func(CRDEvent)
	// Origins is first called once every CRD has had its event, or once the account has turned out to be limited.
	Origins func(*Origins)
}

// RecoverAs, when deferred, turns a panic into an error, so that one cluster's failure does not end the process.
func RecoverAs(err *error) {
	if cause := recover(); cause != nil {
		klog.Background().Error(nil, "Recovered from a panic", "cause", cause, "stack", string(debug.Stack()))
		*err = fmt.Errorf("%w: %v", errPanic, cause)
	}
}

var errPanic = errors.New("a bug in Breakwater caused a panic")

// Watch follows CRDs and APIServices until ctx ends. An account that may not read them is limited until it may.
// It can be called once, and returns an error only after a panic.
func (c *Cluster) Watch(ctx context.Context, watcher Watcher) error {
	for _, summary := range watcher.Known {
		c.CRDs.store(summary)
	}
	c.CRDs.OnEvent(watcher.CRD)
	changes, crdsListed := make(chan struct{}, 1), make(chan struct{})
	refused, refuse := context.WithCancelCause(context.Background())
	defer refuse(nil)
	markListed := sync.OnceFunc(func() { close(crdsListed) })
	watches, ctx := errgroup.WithContext(ctx)
	watches.Go(func() (err error) {
		defer RecoverAs(&err)
		return c.CRDs.run(ctx, func(err error) {
			if err == nil {
				markListed()
			} else if apierrors.IsForbidden(err) {
				refuse(err)
			}
		})
	})
	// These two fail only for an informer that has started.
	_ = c.APIServices.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *toolscache.Reflector, err error) {
		if apierrors.IsForbidden(err) && !c.APIServices.HasSynced() {
			refuse(err)
			return
		}
		toolscache.DefaultWatchErrorHandler(ctx, reflector, err)
	})
	changed := func(any) { delay.Wake(changes) }
	_, _ = c.APIServices.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: changed, DeleteFunc: changed, UpdateFunc: func(_, _ any) { changed(nil) }})

	await := func(listed <-chan struct{}) bool {
		for refusal := refused.Done(); ; refusal = nil {
			select {
			case <-listed:
				return true
			case <-refusal:
				if !c.limited.Swap(true) {
					klog.FromContext(ctx).Info("Reading every schema from OpenAPI v3, which is slower and shows fewer faults: let Breakwater's account get, list and watch customresourcedefinitions and apiservices", "cause", context.Cause(refused))
					watcher.Origins(&Origins{Limited: true})
				}
			case <-ctx.Done():
				return false
			}
		}
	}
	watches.Go(func() (err error) {
		defer RecoverAs(&err)
		if !await(crdsListed) {
			return nil
		}
		watches.Go(func() error { c.APIServices.RunWithContext(ctx); return nil })
		if !await(c.APIServices.HasSyncedChecker().Done()) {
			return nil
		}
		c.limited.Store(false)
		c.synced.Store(true)
		for ctx.Err() == nil {
			watcher.Origins(originsOf(c.ListAPIServices()))
			select {
			case <-changes:
			case <-ctx.Done():
			}
		}
		return nil
	})
	return watches.Wait()
}

// Limited reports whether the account has been refused the list of CRDs or of APIServices.
func (c *Cluster) Limited() bool { return c.limited.Load() }

// Synced reports whether CRDs and APIServices have been listed, which a limited account cannot do.
func (c *Cluster) Synced() bool { return c.synced.Load() }
