package openapi

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"maps"
	"runtime"

	"golang.org/x/sync/errgroup"

	"breakwater.dev/breakwater/cache"
)

func (a *Assembler) schedule(size int64, step func() error) error {
	if a.Schedule == nil {
		return step()
	}
	return a.Schedule(size, step)
}

// share finds a value in store, which may be nil, or else schedules its making.
func share[V any](a *Assembler, store *cache.Store[V], key digest, size int64, create func() (*V, error)) (*V, error) {
	scheduled := func() (value *V, err error) {
		err = a.schedule(size, func() (err error) {
			value, err = create()
			return err
		})
		return value, err
	}
	if store == nil {
		return scheduled()
	}
	return store.Get(context.Background(), key, scheduled)
}

// join makes a form's document, compressing on all cores the packs that its last one lacked.
func (a *Assembler) join(form int, contentType string, layout []pack) (*cache.Document, error) {
	a.mu.Lock()
	known := a.chunks[form]
	a.mu.Unlock()
	ordered := make([]*cache.Chunk, len(layout))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, p := range layout {
		var found bool
		if ordered[i], found = known[p.key]; found {
			continue
		}
		group.Go(func() (err error) {
			ordered[i], err = share(a, a.Chunks, p.key, p.size, p.compress)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("reading a fragment: %w", err)
	}

	chunks, parts := make(map[digest]*cache.Chunk, len(layout)), make([]cache.Chunk, len(layout))
	for i, p := range layout {
		chunks[p.key], parts[i] = ordered[i], *ordered[i]
	}
	document := cache.NewDocument(contentType, parts...)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.chunks[form] = chunks
	return document, nil
}

// keepUsed is for a form that no one asks for, whose old chunks would otherwise stay for good.
func keepUsed(chunks map[digest]*cache.Chunk, layout []pack) map[digest]*cache.Chunk {
	used := make(map[digest]*cache.Chunk, min(len(chunks), len(layout)))
	for _, p := range layout {
		if chunk, found := chunks[p.key]; found {
			used[p.key] = chunk
		}
	}
	return used
}

// MarshalBinary returns the compressed chunks of the last document, so that another process can
// assemble the same fragments without compressing them. The lean form is small, and is left out.
func (a *Assembler) MarshalBinary() ([]byte, error) {
	chunks := map[digest]*cache.Chunk{}
	a.mu.Lock()
	for _, ofForm := range a.chunks[:formCount] {
		maps.Copy(chunks, ofForm)
	}
	a.mu.Unlock()
	var out bytes.Buffer
	err := gob.NewEncoder(&out).Encode(chunks)
	return out.Bytes(), err
}

// UnmarshalBinary takes up the result of MarshalBinary.
func (a *Assembler) UnmarshalBinary(data []byte) (err error) {
	var chunks map[digest]*cache.Chunk
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&chunks); err != nil {
		return fmt.Errorf("decoding compressed chunks: %w", err)
	}
	for key, chunk := range chunks {
		if chunks[key], err = share(a, a.Chunks, key, 0, func() (*cache.Chunk, error) { return chunk, nil }); err != nil {
			return err
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for form := range formCount {
		a.chunks[form] = chunks
	}
	return nil
}
