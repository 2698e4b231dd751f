// Package schema keeps the OpenAPI documents current. It follows the cluster,
// has package openapi build a fragment for each source that changed, and
// assembles v2 in rounds. A reply comes from a round that started after the request arrived.
package schema

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
	"breakwater.dev/breakwater/openapi"
)

const (
	// pollInterval is how often upstream is asked when no request prompts it.
	pollInterval = 5 * time.Second
	// indexPatience is short because upstream locks its v3 index while it
	// rebuilds a CRD group, which is just when agents ask for v2.
	indexPatience = 250 * time.Millisecond
)

// Schema holds one upstream's OpenAPI documents.
type Schema struct {
	ctx       context.Context
	cluster   *cluster.Cluster
	discovery *discovery.Store
	metrics   *metrics

	crds      *crdSources
	groups    *groupSources
	crdGroups *crdGroups
	index     *cache.Revalidator[*index]
	version   *cache.Revalidator[string]
	rounds    *cache.Revalidator[*published]
	assembler openapi.Assembler

	// covered is the last view whose CRD kinds all had fragments. Only rounds use it.
	covered   *discovery.View
	lastIndex atomic.Pointer[encodedIndex]
}

// published is the outcome of a round.
type published struct {
	*assembled
	view *discovery.View
	// unconfirmed is why upstream did not confirm it in this round, and confirmed is when it last did.
	unconfirmed error
	confirmed   time.Time
}

// assembled is a document and an account of what went into it.
type assembled struct {
	v2      *openapi.V2
	inputs  inputs
	sources []source.Status
	notes   []source.Note
}

// inputs are equal if the document would be.
type inputs struct {
	crds, groups  uint64
	serverVersion string
}

// New subscribes to the cluster's CRDs, so call it before the cluster runs. Its work ends with ctx.
func New(ctx context.Context, c *cluster.Cluster, d *discovery.Store, registerer prometheus.Registerer) *Schema {
	s := &Schema{ctx: ctx, cluster: c, discovery: d, metrics: newMetrics(registerer)}
	s.crds = newCRDSources(s.metrics)
	s.groups = newGroupSources(ctx, c, s.metrics)
	s.crdGroups = &crdGroups{ctx: ctx, cluster: c, documents: map[string]*cache.Revalidator[*v3Document]{}}
	s.index = cache.NewRevalidator(reply.Patience, s.checkIndex)
	s.version = cache.NewRevalidator(reply.Patience, s.checkVersion)
	// A round has no limit of its own: each upstream check in it has, and a build is worth waiting for.
	s.rounds = cache.NewRevalidator(0, s.round)
	c.CRDs.OnEvent(s.crds.handle)
	return s
}

// Run builds the first document, and then follows upstream until ctx ends.
func (s *Schema) Run(ctx context.Context) {
	log := klog.FromContext(ctx)
	var failing bool
	for started := time.Now(); ctx.Err() == nil; {
		wasReady := s.Ready()
		if wasReady {
			// Failures show in the metrics, and the round reports those that matter.
			_, _ = s.index.Get(ctx)
			_, _ = s.version.Get(ctx)
		}
		checked, err := s.rounds.Get(ctx)
		if err == nil && !wasReady {
			log.Info("Built the OpenAPI v2 document", "sources", len(checked.Value.sources), "took", time.Since(started).Round(time.Millisecond))
		}
		if err == nil {
			err = checked.Value.unconfirmed
		}
		if err != nil && !failing && ctx.Err() == nil {
			log.Error(err, "Cannot confirm the documents with the API server")
		} else if err == nil && failing {
			log.Info("The documents are current again")
		}
		pause := pollInterval
		if failing = err != nil; failing {
			pause = time.Second
		}
		select {
		case <-time.After(wait.Jitter(pause, 0.2)):
		case <-ctx.Done():
		}
	}
}

// Ready reports whether there is a v2 document to serve.
func (s *Schema) Ready() bool { return s.rounds.Last().Value != nil }

// Confirmed returns when upstream last confirmed the v2 document.
func (s *Schema) Confirmed() time.Time {
	if last := s.rounds.Last().Value; last != nil {
		return last.confirmed
	}
	return time.Time{}
}

// Sources describes the group/versions in the last document. The caller must not change the result.
func (s *Schema) Sources() []source.Status {
	if last := s.rounds.Last().Value; last != nil {
		return last.sources
	}
	return nil
}

// current returns the outcome of a new round. After a failed or overdue one it is the last good outcome, unconfirmed.
func (s *Schema) current(ctx context.Context) (*published, error) {
	checked, err := s.rounds.Get(ctx)
	switch {
	case err == nil:
		return checked.Value, nil
	case checked.Value == nil, errors.Is(err, context.Canceled):
		return nil, err
	}
	stale := *checked.Value
	stale.unconfirmed = err
	return &stale, nil
}

func (s *Schema) round(previous *published) (*published, error) {
	if previous == nil {
		if err := s.prepareFirstRound(); err != nil {
			return nil, err
		}
	}
	view, unconfirmed := s.discovery.View(s.ctx)
	if view.Value == nil {
		return nil, unconfirmed
	}
	next := &published{view: view.Value, unconfirmed: unconfirmed, confirmed: view.At}
	// A server whose every check is slow still answers, and the document must follow it.
	answeredSince := errors.Is(unconfirmed, reply.ErrSlow) && (previous == nil || view.At.After(previous.confirmed))
	behind := unconfirmed
	if unconfirmed == nil || answeredSince {
		behind = s.catchUp(view.Value, previous == nil)
	}
	if behind != nil {
		if previous == nil {
			return nil, behind
		}
		next.unconfirmed, next.confirmed = behind, previous.confirmed
	}
	if err := s.crds.awaitBuilds(s.ctx); err != nil {
		return nil, err
	}

	if previous != nil && previous.inputs == s.inputs() {
		next.assembled = previous.assembled
		return next, nil
	}
	var err error
	next.assembled, err = s.assemble()
	return next, err
}

func (s *Schema) prepareFirstRound() error {
	var indexErr, versionErr error
	var checks sync.WaitGroup
	checks.Go(func() { indexErr = awaitValue(s.ctx, s.index) })
	checks.Go(func() { versionErr = awaitValue(s.ctx, s.version) })
	syncErr := s.cluster.WaitForSync(s.ctx)
	s.crds.following.Store(true)
	checks.Wait()
	return errors.Join(syncErr, indexErr, versionErr)
}

// awaitValue makes do with an earlier value if the check is only slow.
func awaitValue[T any](ctx context.Context, r *cache.Revalidator[T]) error {
	if _, err := r.Get(ctx); !errors.Is(err, reply.ErrSlow) {
		return err
	}
	return nil
}

// catchUp returns once there is a fragment for everything in view, or says why there is not.
func (s *Schema) catchUp(view *discovery.View, first bool) error {
	if !first && s.groups.followIndex() {
		ctx, cancel := context.WithTimeout(s.ctx, indexPatience)
		_, _ = s.index.Get(ctx) // The last one will do.
		cancel()
	}
	if err := s.groups.reconcile(view, s.index.Last().Value, first); err != nil {
		return err
	}
	if view != s.covered {
		if err := s.coverCRDs(view); err != nil {
			return fmt.Errorf("reading a CRD that discovery lists: %w", err)
		}
		s.covered = view
	}
	return nil
}

// coverCRDs makes sure that the watch has delivered every CRD that view lists.
func (s *Schema) coverCRDs(view *discovery.View) error {
	const watchLag, relistPatience = 250 * time.Millisecond, 10 * time.Second
	var missing []crdVersion
	for gv, version := range view.Versions {
		if s.cluster.Origin(gv) == source.CRD {
			for plural := range version.Kinds {
				missing = append(missing, crdVersion{name: plural + "." + gv.Group, version: gv.Version})
			}
		}
	}
	delivered := func(context.Context) (bool, error) {
		missing = slices.DeleteFunc(missing, s.crds.has)
		return len(missing) == 0, nil
	}
	if wait.PollUntilContextTimeout(s.ctx, 2*time.Millisecond, watchLag, true, delivered) == nil {
		return nil
	}
	// The watch is behind or broken, or the CRD has just gone. After a list, whatever is still missing does not exist.
	ctx, cancel := context.WithTimeout(s.ctx, relistPatience)
	defer cancel()
	return s.cluster.CRDs.Relist(ctx)
}

func (s *Schema) inputs() inputs {
	return inputs{crds: s.crds.generation.Load(), groups: s.groups.generation.Load(), serverVersion: s.version.Last().Value}
}
