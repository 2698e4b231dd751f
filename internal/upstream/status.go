package upstream

import (
	"errors"
	"path"
	"slices"
	"time"

	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/internal/printable"
	"breakwater.dev/breakwater/internal/source"
)

const maxProblem = 500

// Ready returns nil if a replica should get traffic. Once there is something to serve, that does not depend
// on the API server: taking every replica out of its Service would turn an outage into a worse one.
func (u *Upstream) Ready() error {
	current := u.current.Load()
	switch {
	case current.core.Ready(), current.readyWithoutDocuments.Load():
		return nil
	case time.Now().Before(current.unreadyUntil):
		return current.Pause.Cause
	case current.Pause.Cause != nil:
		// It has forwarded since the pause began, and goes on doing so while it builds.
		return nil //nolint:nilerr // The pause is over.
	}
	return errors.New("the first OpenAPI document is not built yet")
}

// State is the part of Status that is cheap enough to poll. The problem says why the documents are missing or unconfirmed.
func (u *Upstream) State() (state fleetstatus.State, problem error) {
	current := u.current.Load()
	if cause := current.paused(); cause != nil {
		return fleetstatus.Forwarding, cause
	}
	if cause := current.unconnected.Load(); cause != nil && errors.Is(*cause, errCredentials) {
		return fleetstatus.Forwarding, *cause
	} else if cause != nil {
		return fleetstatus.Starting, *cause
	}
	if current.core.Ready() {
		return fleetstatus.Serving, current.core.Trouble()
	}
	return fleetstatus.Starting, current.core.Trouble()
}

// Status describes the cluster. It leaves out the name, the route and the worst finding, which only the fleet knows.
func (u *Upstream) Status() fleetstatus.Cluster {
	current := u.current.Load()
	state, problem := u.State()
	row := fleetstatus.Cluster{State: state, SchemaConfirmed: current.core.SchemaConfirmed()}
	if problem == nil && current.monitor != nil {
		problem = current.monitor.Failure()
	}
	if problem != nil {
		row.Problem = printable.Short(problem.Error(), maxProblem)
	}
	for _, status := range current.core.Sources() {
		for _, note := range status.Notes {
			if note.State == source.Withheld || note.State == source.Remembered {
				row.Withheld = append(row.Withheld, path.Join(note.GroupVersion.String(), note.Resource))
			}
		}
	}
	slices.Sort(row.Withheld)
	row.Withheld = slices.Compact(row.Withheld)
	return row
}
