package schema

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	kube "k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/handler3"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
)

// V3 returns the store for /openapi/v3 and the documents under it.
func (s *Schema) V3() reply.Store { return v3Store{s} }

type v3Store struct{ *Schema }

func (v3Store) Kind() reply.Kind { return reply.OpenAPIV3 }

func (s v3Store) Route(r *http.Request) reply.Lookup {
	if r.URL.Path == v3Root {
		return s.lookUpIndex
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
		asked := r.URL.Query().Get("hash")
		document, answer, err := s.lookUpDocument(ctx, path, asked)
		switch {
		case err != nil:
			return answer, err
		case asked != "" && asked != document.hash:
			answer.Location = locationOf(path, document.hash)
			return answer, nil
		}
		answer.Document, answer.Immutable = document.json, asked != ""
		if protobuf {
			answer.Document, err = document.protobuf()
		}
		return answer, err
	}
}

func locationOf(path, hash string) string {
	return v3Root + "/" + path + "?hash=" + url.QueryEscape(hash)
}

func groupVersionAt(path string) kube.GroupVersion {
	if segments := strings.Split(path, "/"); len(segments) == 3 && segments[0] == "apis" {
		return kube.GroupVersion{Group: segments[1], Version: segments[2]}
	}
	return kube.GroupVersion{}
}

func (s *Schema) lookUpDocument(ctx context.Context, path, asked string) (*v3Document, reply.Reply, error) {
	gv := groupVersionAt(path)
	notesOf := func(p *published) []source.Note {
		if p == nil {
			return nil
		}
		return slices.DeleteFunc(slices.Clone(p.notes), func(n source.Note) bool { return n.GroupVersion != gv })
	}
	// A hash names its bytes, so they need no check.
	if held := cmp.Or(s.groups.document(path), s.crdGroups.held(path)); held != nil && held.hash == asked {
		return held, reply.Reply{Notes: notesOf(s.rounds.Last().Value)}, nil
	}

	current, err := s.current(ctx)
	if err != nil {
		return nil, reply.Reply{}, err
	}
	answer := reply.Reply{Unconfirmed: current.unconfirmed, Confirmed: current.confirmed, Notes: notesOf(current)}
	if held := s.groups.document(path); held != nil {
		return held, answer, nil
	}
	version, discovered := current.view.Versions[gv]
	indexed := s.index.Last().Value.hashes[path] != ""
	if !discovered && !indexed || s.cluster.Origin(gv) != source.CRD {
		return nil, answer, reply.ErrNoDocument
	}
	var deadline time.Time
	if current.unconfirmed == nil {
		// Upstream's v3 lags behind its discovery after a restart too, with no change to a CRD.
		deadline = time.Now().Add(max(2*reply.Patience, v3Lag-time.Since(s.crds.changedAt(gv))))
	}
	checked, err := s.crdGroups.get(ctx, path, version.Kinds, deadline)
	if checked.Value == nil {
		return nil, answer, cmp.Or(err, reply.ErrNoDocument)
	}
	if err != nil { // Otherwise the round's doubt stands: only its view says which kinds to wait for.
		answer.Unconfirmed, answer.Confirmed = err, checked.At
	}
	return checked.Value, answer, nil
}

// encodedIndex is the index as last served.
type encodedIndex struct {
	hashes   map[string]string
	document *cache.Document
}

// lookUpIndex lists upstream's paths, each with the hash of the bytes that would be served for it.
func (s *Schema) lookUpIndex(ctx context.Context) (reply.Reply, error) {
	var upstream cache.Checked[*index]
	var indexErr error
	var check sync.WaitGroup
	check.Go(func() { upstream, indexErr = s.index.Get(ctx) })
	current, err := s.current(ctx)
	check.Wait()
	if err != nil || upstream.Value == nil {
		return reply.Reply{}, cmp.Or(err, indexErr)
	}
	answer := reply.Reply{Unconfirmed: current.unconfirmed, Confirmed: current.confirmed, Notes: current.notes}
	if indexErr != nil {
		answer.Unconfirmed, answer.Confirmed = indexErr, upstream.At
	}

	hashes := maps.Clone(upstream.Value.hashes)
	last := cmp.Or(s.lastIndex.Load(), &encodedIndex{})
	for gv := range current.view.Versions {
		// A server that is starting has an incomplete index.
		if path := "apis/" + gv.String(); hashes[path] == "" && last.hashes[path] != "" {
			hashes[path] = last.hashes[path]
		}
	}
	if answer.Unconfirmed == nil {
		maps.Copy(hashes, s.recentCRDHashes(ctx, current))
		answer.Unconfirmed = context.Cause(ctx)
	}
	for path, document := range s.groups.documents() {
		hashes[path] = document.hash
	}
	s.crdGroups.keepOnly(hashes)

	if !maps.Equal(hashes, last.hashes) {
		if last, err = encodeIndex(hashes); err != nil {
			return answer, err
		}
		s.lastIndex.Store(last)
	}
	answer.Document = last.document
	return answer, nil
}

// recentCRDHashes gets ahead of upstream's index, which follows a CRD's change only at its next poll.
func (s *Schema) recentCRDHashes(ctx context.Context, current *published) map[string]string {
	hashes := map[string]string{}
	var mu sync.Mutex
	var fetches errgroup.Group
	fetches.SetLimit(4)
	for gv, version := range current.view.Versions {
		deadline := s.crds.changedAt(gv).Add(v3Lag)
		if time.Now().After(deadline) || s.cluster.Origin(gv) != source.CRD {
			continue
		}
		fetches.Go(func() error {
			path := "apis/" + gv.String()
			// After a failure, upstream's own entry stands.
			if checked, err := s.crdGroups.get(ctx, path, version.Kinds, deadline); err == nil && checked.Value != nil {
				mu.Lock()
				defer mu.Unlock()
				hashes[path] = checked.Value.hash
			}
			return nil
		})
	}
	_ = fetches.Wait()
	return hashes
}

func encodeIndex(hashes map[string]string) (*encodedIndex, error) {
	wire := handler3.OpenAPIV3Discovery{Paths: make(map[string]handler3.OpenAPIV3DiscoveryGroupVersion, len(hashes))}
	for path, hash := range hashes {
		wire.Paths[path] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: locationOf(path, hash)}
	}
	body, err := json.Marshal(wire)
	if err != nil {
		return nil, err
	}
	return &encodedIndex{hashes: hashes, document: cache.NewDocument(jsonType, cache.Compress(body))}, nil
}
