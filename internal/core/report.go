package core

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/source"
)

// Ready reports whether there is a v2 document to serve.
func (c *Core) Ready() bool { return c.served.Load().schema.assembled != nil }

// Trouble returns why the documents cannot be confirmed with the API server, or nil.
func (c *Core) Trouble() error {
	s := c.served.Load()
	return cmp.Or(s.catalog.err, s.schema.err)
}

// Confirmed returns when the API server last confirmed its list of APIs, or zero.
func (c *Core) Confirmed() time.Time { return c.served.Load().catalog.confirmed.at }

// SchemaConfirmed returns when it last confirmed the v2 document, or zero.
func (c *Core) SchemaConfirmed() time.Time { return c.served.Load().schema.asOf.at }

// MissingAPIs returns the aggregated APIs that are down, and whose kinds are not remembered.
func (c *Core) MissingAPIs() (missing []schema.GroupVersion) {
	if s := c.served.Load(); s.catalog.value != nil {
		for gv, version := range s.catalog.value.Versions {
			if version.Stale && (!s.options.RememberUnavailable || !s.catalog.value.Remembers(gv)) {
				missing = append(missing, gv)
			}
		}
	}
	return missing
}

// Sources describes each group/version as it is being served, to any caller.
func (c *Core) Sources() []source.Status {
	s, now := c.served.Load(), time.Now()
	var statuses []source.Status
	if s.schema.assembled != nil {
		statuses = slices.Clone(s.schema.statuses)
	}
	statusOf := func(gv schema.GroupVersion) *source.Status {
		i := slices.IndexFunc(statuses, func(status source.Status) bool { return status.GroupVersion == gv })
		if i < 0 {
			i, statuses = len(statuses), append(statuses, source.Status{GroupVersion: gv, Origin: s.originOf(gv)})
		}
		return &statuses[i]
	}
	latest := map[schema.GroupVersion]*discoveryDocument{}
	for key, d := range s.documents.rows {
		if gv, _ := key.GroupVersion(); s.isBackendDocument(key) && s.catalog.value.Remembers(gv) && (latest[gv] == nil || d.finished.notBefore(latest[gv].finished)) {
			latest[gv] = d
		}
	}
	for gv, d := range latest {
		if now.Sub(d.finishedAt) < durationLife {
			statusOf(gv).DiscoveryTook = d.took
		}
	}
	for _, note := range s.passingNotes(c.config.Lists.Withheld(), now) {
		status := statusOf(note.GroupVersion)
		status.Notes = append(slices.Clip(status.Notes), note)
	}
	return statuses
}

// passingNotes returns the notes that are not part of the v2 document.
func (s *served) passingNotes(withheld []discovery.Failure, now time.Time) []source.Note {
	if s.catalog.value == nil {
		return nil
	}
	trouble := discovery.Trouble{Failures: withheld}
	if s.options.RememberUnavailable {
		for gv, version := range s.catalog.value.Versions {
			if version.Stale {
				trouble.Down = append(trouble.Down, gv)
			}
		}
		for key, d := range s.documents.rows {
			// Until the API server's next look at the backend, only its own document shows that it is down.
			if gv, _ := key.GroupVersion(); s.isBackendFailure(key, d.err) && now.Sub(d.finishedAt) < recentFor/2 {
				trouble.Down = append(trouble.Down, gv)
			}
		}
	}
	notes := discovery.Advise(s.catalog.value, trouble).Notes
	for path, d := range s.crdDocuments.rows {
		if d.ownBuild.value != nil && d.ownBuild.confirmed.notBefore(d.confirmed) && now.Sub(d.wanted.at) < recentFor {
			notes = append(notes, ownBuildNote(groupVersionAt(path)))
		}
	}
	return notes
}
