package core

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
)

func (c *Core) routeV3(r *http.Request) reply.Lookup {
	if r.URL.Path == v3Root {
		return func(ctx context.Context) (reply.Reply, error) {
			return race(ctx, c.served.Load().schemaHeadStart(), c.lookUpIndex, c.upstreamIndex)
		}
	}
	path, under := strings.CutPrefix(r.URL.Path, v3Root+"/")
	if !under || !isCleanPath(path) {
		return nil
	}
	protobuf, acceptable := negotiate(r, "v3")
	if !acceptable {
		return nil
	}
	return func(ctx context.Context) (reply.Reply, error) {
		hash := r.URL.Query().Get("hash")
		found, err := race(ctx, c.served.Load().schemaHeadStart(), func(ctx context.Context) (found v3Answer, err error) {
			found.document, found.reply, err = c.lookUpV3(ctx, strings.Clone(path), hash)
			return found, err
		}, func(ctx context.Context) (v3Answer, error) { return c.upstreamV3(ctx, path) })
		document, answer := found.document, found.reply
		switch {
		case err != nil:
			return answer, err
		case hash != "" && hash != document.Hash:
			answer.Location = locationOf(path, document.Hash)
			return answer, nil
		}
		answer.Document, answer.Immutable = document.JSON, hash != ""
		if protobuf {
			answer.Document, err = document.Protobuf.Get(ctx)
		}
		return answer, err
	}
}

// v3Answer is a document, and the rest of its reply.
type v3Answer struct {
	document *build.Document
	reply    reply.Reply
}

func locationOf(path, hash string) string {
	return v3Root + "/" + path + "?hash=" + url.QueryEscape(hash)
}

func groupVersionAt(path string) schema.GroupVersion {
	if segments := strings.Split(path, "/"); len(segments) == 3 && segments[0] == "apis" {
		return schema.GroupVersion{Group: segments[1], Version: segments[2]}
	}
	return schema.GroupVersion{}
}

func (s *served) notesOf(gv schema.GroupVersion) (notes []source.Note) {
	if s.schema.assembled != nil {
		for _, note := range s.schema.notes {
			if note.GroupVersion == gv {
				notes = append(notes, note)
			}
		}
	}
	return notes
}

// heldV3 returns the document at a path that has a hash, or nil.
func (s *served) heldV3(path, hash string) *build.Document {
	var held []*build.Document
	if group := s.groups.rows[path]; group != nil {
		held = append(held, group.document)
	} else if d := s.crdDocuments.rows[path]; d != nil {
		held = append(held, d.value, d.ownBuild.value)
	}
	for _, document := range held {
		if document != nil && document.Hash == hash {
			return document
		}
	}
	return nil
}

func (c *Core) lookUpV3(ctx context.Context, path, hash string) (*build.Document, reply.Reply, error) {
	gv, last := groupVersionAt(path), c.served.Load()
	// A hash names its bytes, so they need no check.
	if held := last.heldV3(path, hash); held != nil {
		return held, reply.Reply{Notes: last.notesOf(gv)}, nil
	}
	s, answer, err := c.awaitSchema(ctx, c.now(), false)
	if err != nil {
		return nil, answer, err
	}
	answer.Notes = s.notesOf(gv)
	if group := s.groups.rows[path]; group != nil && group.document != nil {
		return group.document, answer, nil
	}
	version, discovered := s.schema.catalog.Versions[gv]
	if !discovered || s.originOf(gv) != source.CRD {
		return nil, answer, reply.ErrNoDocument
	}
	var deadline time.Time
	if answer.Unconfirmed == nil {
		// The API server's v3 lags behind its discovery after a restart too, with no change to a CRD.
		deadline = later(time.Now().Add(2*reply.Patience), s.caughtUpAt(gv))
	}
	found, err := c.crdDocument(ctx, path, version.Kinds, deadline)
	if found.document == nil || cannotFallBack(err) {
		return nil, answer, cmp.Or(err, reply.ErrNoDocument)
	}
	if err != nil { // Otherwise the update's doubt stands: only its catalog says which kinds to wait for.
		answer.Unconfirmed, answer.Confirmed = err, found.confirmed
	}
	if found.isOwnBuild {
		answer.Notes = append(answer.Notes, ownBuildNote(gv))
	}
	return found.document, answer, nil
}

func ownBuildNote(gv schema.GroupVersion) source.Note {
	return source.Note{
		GroupVersion: gv, State: source.Repaired, Cause: source.MissingSchema,
		Detail: "its OpenAPI v3 document is built from its CRDs, since the API server's has not arrived: " + reply.ErrSlow.Error(),
	}
}

// caughtUpAt returns when the API server's v3 should show the last change to gv's CRDs, or zero if that is long ago.
func (f *facts) caughtUpAt(gv schema.GroupVersion) time.Time {
	if changed := f.crdsChanged.rows[gv]; changed != nil {
		return changed.at.Add(v3Lag)
	}
	return time.Time{}
}

type foundCRDDocument struct {
	document   *build.Document
	confirmed  time.Time
	isOwnBuild bool
}

// crdDocument returns a CRD group's document, which is nil if the API server has none. Until deadline it waits
// for one that defines kinds, through failed checks too: these back off for a moment after an outage.
func (c *Core) crdDocument(ctx context.Context, path string, kinds map[string]string, deadline time.Time) (found foundCRDDocument, unconfirmed error) {
	for {
		asked := c.now()
		s, err := c.ask(ctx, need{arrived: asked, crdDocument: path}, func(s *served, now time.Time) (w waiting) {
			found, w, unconfirmed = s.crdDocumentOutcome(path, asked, now)
			return w
		})
		if d := s.crdDocuments.rows[path]; err != nil && d != nil {
			return foundCRDDocument{document: d.value, confirmed: d.confirmed.at}, err
		}
		if err != nil || defines(found.document, kinds) {
			return found, cmp.Or(err, unconfirmed)
		}
		if time.Now().After(deadline) || !delay.Sleep(ctx, v3PollInterval) {
			if found.document != nil {
				unconfirmed = cmp.Or(unconfirmed, errors.New("the API server's document still lacks a kind that its discovery has"))
			}
			return found, unconfirmed
		}
	}
}

func (s *served) crdDocumentOutcome(path string, asked timestamp, now time.Time) (foundCRDDocument, waiting, error) {
	d, changed := s.crdDocuments.rows[path], s.crdsChanged.rows[groupVersionAt(path)]
	if d == nil {
		return foundCRDDocument{}, waitOver, nil
	}
	found := foundCRDDocument{document: d.value, confirmed: d.confirmed.at}
	w, err := d.outcome(asked, now, true)
	// The CRD watch vouches for a settled document and for one built here, as long as the API server answers at all.
	catalogOverdue := s.catalog.running && !now.Before(s.catalog.overdueAt())
	switch {
	case err == nil, s.catalog.err != nil, catalogOverdue:
	case d.isSettled(changed) && errors.Is(err, reply.ErrSlow):
		return found, w, nil
	case d.hasOwnBuild(changed):
		return foundCRDDocument{document: d.ownBuild.value, isOwnBuild: true}, w, nil
	case errors.Is(err, reply.ErrSlow) && d.ownBuild.err == nil:
		return found, waiting{}, nil
	}
	return found, w, err
}

func defines(document *build.Document, kinds map[string]string) bool {
	for _, kind := range kinds {
		if document == nil || !document.Kinds[kind] {
			return false
		}
	}
	return true
}
