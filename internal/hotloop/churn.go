package hotloop

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"breakwater.dev/breakwater/internal/diagnose"
)

const (
	// churnAfter changes in a row, each within churnGap of the one before, are churn.
	// An install with a CA injection and an upgrade stays below that.
	churnAfter = 5
	churnGap   = time.Minute
)

// Churn finds CRDs that change too slowly for a [Detector], and yet without end. Agents
// reload the whole schema each time. The zero value is ready, and safe for concurrent use.
type Churn struct {
	mu   sync.Mutex
	runs map[string]*changeRun
}

// changeRun is an unbroken run of changes to one CRD.
type changeRun struct {
	changes     int
	first, last time.Time
	managers    sets.Set[string]
}

// over reports whether the run has paused for much longer than it used to.
func (r *changeRun) over(now time.Time) bool {
	pause := churnGap
	if r.changes >= churnAfter {
		pause = min(churnGap, max(reportedFor, 3*r.last.Sub(r.first)/time.Duration(r.changes-1)))
	}
	return now.Sub(r.last) > pause
}

// Changed takes a watch event for a CRD, which it neither keeps nor alters.
func (c *Churn) Changed(crd metav1.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	run := c.runs[crd.GetName()]
	if run == nil || run.over(now) {
		if c.runs == nil {
			c.runs = map[string]*changeRun{}
		}
		c.runs[crd.GetName()] = &changeRun{changes: 1, first: now, last: now}
		return
	}
	// One write brings several events, as the API server updates the status.
	if now.Sub(run.last) < time.Second {
		return
	}
	run.changes, run.last = run.changes+1, now
	if run.managers.Len() < namesReported {
		run.managers = run.managers.Union(lastWriters(crd))
	}
}

// lastWriters returns the field managers with the latest time, which counts whole seconds.
func lastWriters(object metav1.Object) sets.Set[string] {
	writers := sets.New[string]()
	var latest time.Time
	for _, entry := range object.GetManagedFields() {
		if entry.Time == nil || entry.Time.Time.Before(latest) {
			continue
		}
		if entry.Time.After(latest) {
			latest, writers = entry.Time.Time, sets.New[string]()
		}
		writers.Insert(shorten(entry.Manager))
	}
	return writers
}

// Current returns the CRDs that churn, by name. It also forgets those that have gone quiet.
func (c *Churn) Current() []diagnose.CRDChurn {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(c.runs, func(_ string, run *changeRun) bool { return run.over(now) })
	var churning []diagnose.CRDChurn
	for name, run := range c.runs {
		if run.changes >= churnAfter {
			churning = append(churning, diagnose.CRDChurn{Name: name, Changes: run.changes, First: run.first, Last: run.last, Managers: sets.List(run.managers)})
		}
	}
	slices.SortFunc(churning, func(a, b diagnose.CRDChurn) int { return cmp.Compare(a.Name, b.Name) })
	return churning
}

// undecided reports whether a CRD has changed within the given time, and too few times to tell.
func (c *Churn) undecided(within time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, run := range c.runs {
		if run.changes < churnAfter && time.Since(run.last) < within {
			return true
		}
	}
	return false
}
