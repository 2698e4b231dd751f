package core

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/kube-openapi/pkg/handler3"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
)

// encodedIndex is the index as last served.
type encodedIndex struct {
	hashes   map[string]string
	document *cache.Document
}

// lookUpIndex lists the API server's paths, each with the hash of the bytes that would be served for it.
func (c *Core) lookUpIndex(ctx context.Context) (reply.Reply, error) {
	asked := c.now()
	s, answer, err := c.awaitSchema(ctx, asked, true)
	if err != nil {
		return answer, err
	}
	var ahead map[string]string
	if answer.Unconfirmed == nil {
		ahead = c.hashesAheadOfIndex(ctx, s)
	}
	var unconfirmed error
	s, err = c.ask(ctx, need{arrived: asked, index: true}, func(s *served, now time.Time) (w waiting) {
		w, unconfirmed = s.index.outcome(asked, now, true)
		return w
	})
	if unconfirmed = cmp.Or(err, unconfirmed); cannotFallBack(unconfirmed) {
		return answer, unconfirmed
	} else if unconfirmed != nil {
		answer.Unconfirmed, answer.Confirmed = unconfirmed, s.index.confirmed.at
	}

	hashes := maps.Clone(s.index.value.hashes)
	// An outage must not take back a document that was read ahead of the index.
	for path, d := range s.crdDocuments.rows {
		gv := groupVersionAt(path)
		if _, exists := s.schema.catalog.Versions[gv]; exists && d.value != nil && (hashes[path] == "" || s.index.confirmed.at.Before(s.caughtUpAt(gv))) {
			hashes[path] = d.value.Hash
		}
	}
	maps.Copy(hashes, ahead)
	for path, group := range s.groups.rows {
		if group.document != nil {
			hashes[path] = group.document.Hash
		}
	}
	last := c.encodedIndex.Load()
	if last == nil || !maps.Equal(hashes, last.hashes) {
		if last, err = encodeIndex(hashes); err != nil {
			return answer, err
		}
		c.encodedIndex.Store(last)
	}
	answer.Document = last.document
	return answer, nil
}

// hashesAheadOfIndex covers the CRD groups that have just changed, which the API server's index follows only at its next poll.
func (c *Core) hashesAheadOfIndex(ctx context.Context, s *served) map[string]string {
	hashes := map[string]string{}
	var mu sync.Mutex
	var fetches errgroup.Group
	fetches.SetLimit(4)
	indexStalled := s.index.err != nil || s.index.running && time.Now().After(s.index.overdueAt())
	for gv, version := range s.schema.catalog.Versions {
		if s.originOf(gv) != source.CRD {
			continue
		}
		path, deadline := pathOf(gv), s.caughtUpAt(gv)
		if time.Now().After(deadline) && (!indexStalled || s.index.value.hashes[path] != "") {
			continue
		}
		fetches.Go(func() error {
			// After a failure, the API server's own entry stands.
			if found, err := c.crdDocument(ctx, path, version.Kinds, deadline); err == nil && found.document != nil {
				mu.Lock()
				defer mu.Unlock()
				hashes[path] = found.document.Hash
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
