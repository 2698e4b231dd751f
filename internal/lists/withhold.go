package lists

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/printable"
)

const (
	// decisionTimeout bounds the requests that lead to withholding one kind.
	decisionTimeout = 30 * time.Second
	// renewal is how often the record is told that a client is still there. It forgets the kinds of one that is not.
	renewal        = time.Minute
	saveRetryPause = 2 * time.Second
)

// withholdFromFailedLoads acts on each list that Argo CD has stopped trying, once a probe has confirmed that it fails.
func (t *Tracker) withholdFromFailedLoads(ctx context.Context) {
	var decisions errgroup.Group
	decisions.SetLimit(maxProbes)
	for k, then := range t.failedLoads() {
		decisions.Go(func() error {
			err := t.withhold(ctx, k, then)
			t.mu.Lock()
			defer t.mu.Unlock()
			defer t.notify()
			s, obstacle := t.suspects[k], ""
			if err != nil {
				obstacle = printable.Short(err.Error(), maxMessage)
			}
			if s == nil || s.tries != then.tries {
				return nil
			}
			if obstacle != "" && obstacle != s.obstacle && ctx.Err() == nil {
				klog.FromContext(ctx).Info("A failed list costs Argo CD the cluster, and its kind cannot be withheld safely", "resource", k.Resource.GroupResource().String(), "reason", obstacle)
			}
			s.givenUpAt, s.streak, s.obstacle = time.Time{}, 0, obstacle
			return nil
		})
	}
	_ = decisions.Wait() // Each has noted its own error.
}

// failedLoads returns a copy of each suspect that is to be withheld.
func (t *Tracker) failedLoads() map[key]suspect {
	t.mu.Lock()
	defer t.mu.Unlock()
	failed := map[key]suspect{}
	for k, s := range t.suspects {
		switch {
		case s.givenUpAt.IsZero(), s.verdict.Outcome != Fails && (s.probing > 0 || !s.probeAt.IsZero()):
		case s.verdict.Outcome != Fails || s.caller == nil:
			s.givenUpAt = time.Time{}
			t.notify()
		case !time.Now().Before(s.givenUpAt):
			failed[k] = *s
		}
	}
	return failed
}

// withhold returns why it does not.
func (t *Tracker) withhold(ctx context.Context, k key, s suspect) error {
	ctx, cancel := context.WithTimeout(ctx, decisionTimeout)
	defer cancel()
	catalog, resource := t.config.APIs.Catalog(), k.Resource
	switch {
	case t.config.Record == nil:
		return errors.New("--withhold-unlistable is off")
	case !catalog.Offers(resource):
		return errors.New("the kind is not in the discovery that Breakwater has read")
	}
	w := Withheld{
		Client: k.Client, Group: resource.Group, Version: resource.Version, Resource: resource.Resource,
		Kind: catalog.Versions[resource.GroupVersion()].Kinds[resource.Resource], Namespace: k.Namespace, Selector: s.list.Selector, Limit: s.list.Limit,
		Cause: s.verdict.Summary, Conversion: s.verdict.Conversion, MayDeploy: t.config.MayDeploy, ClientSeen: time.Now(),
	}
	if w.Conversion {
		w.Cause = "its conversion webhook fails"
		if stored := t.onlyStoredVersion(ctx, *s.caller, resource.GroupResource()); stored != w.Version && catalog.Offers(resource.GroupResource().WithVersion(stored)) {
			w.StoredVersion = stored
		}
	}
	// Discovery prefers one version for a whole group, so the first kind to need that decides it.
	if !w.Blinds() {
		conflicts := func(other Withheld) bool {
			return other.Client == w.Client && other.Group == w.Group && !other.Blinds() && other.StoredVersion != w.StoredVersion
		}
		added, err := t.add(ctx, w, conflicts)
		if added || err != nil {
			return err
		}
		w.StoredVersion = ""
	}

	if err := t.checkCatchUp(ctx, k, *s.caller); err != nil {
		return fmt.Errorf("Argo CD could not be made to catch up: %w", err) //nolint:staticcheck // It starts with a name.
	}
	mayBeOwned := catalog.IsWritable(resource)
	if mayBeOwned {
		if err := t.config.Record.CheckHold(ctx); err != nil {
			return err
		}
	}
	if _, err := t.add(ctx, w, func(Withheld) bool { return false }); err != nil || !mayBeOwned {
		return err
	}
	// No deletion or sync can begin from now on, but one that is under way would go on without these objects.
	if err := t.config.Record.CheckIdle(ctx, w.GroupKind()); err != nil {
		t.mu.Lock()
		t.propose(k, caughtUp)
		t.mu.Unlock()
		return err
	}
	return nil
}

// add puts w in the record, in place of an earlier entry, unless another conflicts with it.
func (t *Tracker) add(ctx context.Context, w Withheld, conflicts func(Withheld) bool) (added bool, err error) {
	err = t.config.Record.Update(ctx, func(kinds []Withheld) []Withheld {
		if added = !slices.ContainsFunc(kinds, conflicts); !added {
			return kinds
		}
		return append(slices.DeleteFunc(kinds, func(other Withheld) bool { return other.key() == w.key() }), w)
	})
	if err != nil {
		return false, fmt.Errorf("it cannot be recorded for the other replicas and the admission policy: %w", err)
	}
	return added, nil
}

func (t *Tracker) checkCatchUp(ctx context.Context, k key, who caller.Caller) error {
	// Without CRDs, Argo CD would miss every new kind of every Application.
	if k.Resource.GroupResource() == crds.GroupResource() {
		return errors.New("the list that fails is that of CRDs, by whose events it learns of every other kind")
	}
	if t.config.Refresh != nil {
		return nil
	}
	var crdList *List
	t.mu.Lock()
	if a := t.agents[k.Client]; a != nil {
		crdList = a.crdList
	}
	t.mu.Unlock()
	_, err := t.crdToReplay(ctx, who, crdList)
	return err
}

// onlyStoredVersion returns "" unless all objects of a CRD are known to be stored in one version.
func (t *Tracker) onlyStoredVersion(ctx context.Context, who caller.Caller, resource schema.GroupResource) string {
	response, err := t.prober.get(ctx, who, Collection{Resource: crds}.url(t.config.Server).JoinPath(resource.String()).String(), "application/json")
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	var crd crdSummary
	if response.StatusCode != http.StatusOK || json.NewDecoder(io.LimitReader(response.Body, maxItem)).Decode(&crd) != nil || len(crd.Status.StoredVersions) != 1 {
		return ""
	}
	return crd.Status.StoredVersions[0]
}

// saveChanges brings the record into line with what requests and probes have shown.
func (t *Tracker) saveChanges(ctx context.Context) {
	if time.Now().Before(t.saveAfter) {
		return
	}
	current := t.withheld(ctx)
	t.mu.Lock()
	changes, seen := maps.Clone(t.changes), map[Client]time.Time{}
	for client, a := range t.agents {
		seen[client] = a.seen
	}
	t.mu.Unlock()

	now := time.Now()
	revise := func(kinds []Withheld) (kept []Withheld) {
		for _, w := range kinds {
			if w, keep := t.revise(w, changes[w.key()], seen[w.Client], now); keep {
				kept = append(kept, w)
			}
		}
		return kept
	}
	if !slices.Equal(current, revise(current)) {
		ctx, cancel := context.WithTimeout(ctx, decisionTimeout)
		defer cancel()
		if err := t.config.Record.Update(ctx, revise); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot update the record of withheld kinds")
			t.saveAfter = time.Now().Add(saveRetryPause)
			return
		}
	}
	if len(changes) > 0 {
		t.mu.Lock()
		defer t.mu.Unlock()
		maps.DeleteFunc(t.changes, func(k key, c change) bool { return changes[k] == c })
		t.notify()
	}
}

// revise says what becomes of one kind in the record. seen is when this replica last saw its client.
func (t *Tracker) revise(w Withheld, c change, seen, now time.Time) (_ Withheld, keep bool) {
	isGone := t.isGone(w.resource())
	switch {
	case c == caughtUp, c == stillWatched && w.WorksSince.IsZero(),
		isGone && len(t.config.APIs.Catalog().VersionsOf(w.resource().GroupResource())) == 0,
		(c == works || isGone) && !w.Blinds():
		return w, false
	case c == works, isGone:
		w.WorksSince = cmp.Or(w.WorksSince, now)
	}
	if seen.Sub(w.ClientSeen) > renewal || w.MayDeploy != t.config.MayDeploy && seen.Sub(w.ClientSeen) > recheckPause {
		w.ClientSeen, w.MayDeploy = seen, t.config.MayDeploy
	}
	return w, true
}
