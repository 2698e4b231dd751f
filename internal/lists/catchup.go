package lists

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/caller"
)

const (
	// promptSpacing is the least time between two prompts, each of which makes Argo CD load the schema again.
	promptSpacing  = 10 * time.Second
	refreshSpacing = time.Minute
	// A client that has rediscovered maxUnanswered times and still does not list a kind no longer wants it.
	maxUnanswered = 6
	// crdsToChooseFrom bounds the search for a CRD whose event can be replayed.
	crdsToChooseFrom = 10
)

// catchUp prompts each Argo CD that is missing a kind which works again. It would not look by itself for hours.
func (t *Tracker) catchUp(ctx context.Context) {
	withheld, revived := t.withheld(ctx), t.anAPIHasRevived()
	due := map[*agent]agent{}
	t.mu.Lock()
	for client, a := range t.agents {
		missing := slices.DeleteFunc(slices.Clone(withheld), func(w Withheld) bool {
			s := t.suspects[w.key()]
			return w.Client != client || w.WorksSince.IsZero() || s != nil && s.isRetried()
		})
		switch {
		case len(missing) == 0:
			a.unanswered = 0
		case a.unanswered >= maxUnanswered && time.Since(a.prompted) >= promptSpacing:
			for _, w := range missing {
				t.propose(w.key(), caughtUp)
			}
			continue
		}
		a.missedAPI = a.missedAPI || revived
		if (a.missedAPI || len(missing) > 0) && a.replay == "" && time.Since(a.prompted) >= promptSpacing {
			a.prompted, a.missedAPI = time.Now(), false
			due[a] = agent{caller: a.caller, crdList: a.crdList}
		}
	}
	t.mu.Unlock()

	for a, then := range due {
		if err := t.prompt(ctx, a, then); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot make Argo CD watch a kind that works again", "program", then.caller.Program)
		}
	}
}

// anAPIHasRevived reports whether an aggregated API that was down at the last pass is back, with kinds to watch.
func (t *Tracker) anAPIHasRevived() (revived bool) {
	catalog := t.config.APIs.Catalog()
	if catalog == nil || catalog == t.lastCatalog {
		return false
	}
	dead := sets.New[schema.GroupVersion]()
	for gv, version := range catalog.Versions {
		if version.Stale {
			dead.Insert(gv)
		} else if t.deadAPIs.Has(gv) && len(catalog.Watchable(gv)) > 0 {
			revived = true
		}
	}
	t.lastCatalog, t.deadAPIs = catalog, dead
	return revived
}

// prompt ends the client's watch of CRDs, so that it resumes it and gets the replay.
func (t *Tracker) prompt(ctx context.Context, a *agent, then agent) error {
	if then.crdList == nil && t.config.Refresh == nil {
		return nil // If it watches CRDs, it does so through another replica.
	}
	name, err := t.crdToReplay(ctx, then.caller, then.crdList)
	switch {
	case err != nil && t.config.Refresh != nil:
		return t.refresh(ctx, a)
	case err != nil:
		return err
	}
	klog.FromContext(ctx).Info("Sending Argo CD a CRD's event again, so that it watches the kinds that work again", "program", then.caller.Program, "crd", name)
	t.mu.Lock()
	defer t.mu.Unlock()
	a.replay = name
	a.endCRDWatches()
	return nil
}

// refresh makes Argo CD list every kind of the cluster again, so it is done seldom.
func (t *Tracker) refresh(ctx context.Context, a *agent) error {
	if time.Since(t.refreshed) < refreshSpacing {
		return nil
	}
	t.refreshed = time.Now()
	if err := t.config.Refresh(ctx); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	a.unanswered++
	return nil
}

// crdSummary is the little of a CRD that this package reads.
type crdSummary struct {
	Metadata struct{ Name string }
	Spec     struct{ Versions []struct{ Served bool } }
	Status   struct{ StoredVersions []string }
}

// crdToReplay prefers a CRD whose versions are all served, since Argo CD adds each version in the event to Helm's capabilities.
func (t *Tracker) crdToReplay(ctx context.Context, who caller.Caller, crdList *List) (name string, err error) {
	if crdList == nil {
		return "", errors.New("it watches no CRDs, as when it is limited to namespaces, so it would not notice that the kind works again")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	probe := Probe{List: *crdList, Caller: who, PageTimeout: 3 * quickTimeout, MaxPages: crdsToChooseFrom}
	probe.Limit, probe.Visit = 1, func(object []byte) {
		var crd crdSummary
		if json.Unmarshal(object, &crd) != nil || ctx.Err() != nil {
			return
		}
		if name = crd.Metadata.Name; !slices.Contains(crd.Spec.Versions, struct{ Served bool }{false}) {
			cancel()
		}
	}
	switch verdict := t.prober.List(ctx, probe); {
	case name != "":
		return name, nil
	case verdict.Outcome == Works:
		return "", errors.New("the cluster has no CRD, whose event would make it notice that the kind works again")
	default:
		return "", errors.New("its list of CRDs fails, so it would not notice that the kind works again")
	}
}

// replayEvent asks the API server, as the caller of watch, for the event that adds one CRD. It is empty if that fails.
func (t *Tracker) replayEvent(watch *http.Request, a *agent, name string) io.Reader {
	ctx, cancel := context.WithTimeout(watch.Context(), 3*quickTimeout)
	defer cancel()
	r := watch.Clone(ctx)
	query := r.URL.Query()
	query.Del("allowWatchBookmarks")
	query.Set("resourceVersion", "0")
	query.Set("fieldSelector", fields.OneTermEqualSelector("metadata.name", name).String())
	query.Set("timeoutSeconds", "1")
	r.URL.RawQuery = query.Encode()
	response, err := t.config.Callers.RoundTrip(r)
	if err != nil {
		return http.NoBody
	}
	defer response.Body.Close()
	events, err := io.ReadAll(io.LimitReader(response.Body, maxItem))
	if err != nil || response.StatusCode != http.StatusOK || len(events) == 0 || len(events) == maxItem {
		return http.NoBody
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	a.unanswered++
	return bytes.NewReader(events)
}
