package openapi

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"maps"
	"runtime"

	"golang.org/x/sync/errgroup"

	"breakwater.dev/breakwater/cache"
)

// Store is one assembler's access to values that several assemblers share. Equal keys name equal values.
type Store[V any] interface {
	// Get returns the value for key. It calls create if no assembler has that value.
	Get(key [32]byte, create func() (V, error)) (V, error)
	// Retain says that the assembler now uses these values and no others.
	Retain(values map[[32]byte]V)
}

func (a *Assembler) schedule(size int64, step func() error) error {
	if a.Schedule == nil {
		return step()
	}
	return a.Schedule(size, step)
}

// share finds a value in store, which may be nil, or else schedules its making.
func share[V any](a *Assembler, store Store[V], key digest, size int64, create func() (V, error)) (V, error) {
	scheduled := func() (value V, err error) {
		err = a.schedule(size, func() (err error) {
			value, err = create()
			return err
		})
		return value, err
	}
	if store == nil {
		return scheduled()
	}
	return store.Get(key, scheduled)
}

// join makes a form's document, compressing on all cores the packs that its last one lacked.
func (a *Assembler) join(form int, contentType string, layout []pack) (*cache.Document, error) {
	a.mu.Lock()
	known := a.chunks[form]
	a.mu.Unlock()
	ordered := make([]cache.Chunk, len(layout))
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

	chunks := make(map[digest]cache.Chunk, len(layout))
	for i, p := range layout {
		chunks[p.key] = ordered[i]
	}
	document := cache.NewDocument(contentType, ordered...)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.chunks[form] = chunks
	a.retainChunks()
	return document, nil
}

// keepUsed is for a form that no one asks for, whose old chunks would otherwise stay for good.
func keepUsed(chunks map[digest]cache.Chunk, layout []pack) map[digest]cache.Chunk {
	used := make(map[digest]cache.Chunk, min(len(chunks), len(layout)))
	for _, p := range layout {
		if chunk, found := chunks[p.key]; found {
			used[p.key] = chunk
		}
	}
	return used
}

// union needs the lock.
func (a *Assembler) union(forms int) map[digest]cache.Chunk {
	chunks := map[digest]cache.Chunk{}
	for _, ofForm := range a.chunks[:forms] {
		maps.Copy(chunks, ofForm)
	}
	return chunks
}

func (a *Assembler) retainChunks() {
	if a.Chunks != nil {
		a.Chunks.Retain(a.union(len(a.chunks)))
	}
}

// MarshalBinary returns the compressed chunks of the last document, so that another process can
// assemble the same fragments without compressing them. The lean form is small, and is left out.
func (a *Assembler) MarshalBinary() ([]byte, error) {
	a.mu.Lock()
	chunks := a.union(formCount)
	a.mu.Unlock()
	var out bytes.Buffer
	err := gob.NewEncoder(&out).Encode(chunks)
	return out.Bytes(), err
}

// UnmarshalBinary takes up the result of MarshalBinary.
func (a *Assembler) UnmarshalBinary(data []byte) (err error) {
	var chunks map[digest]cache.Chunk
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&chunks); err != nil {
		return fmt.Errorf("decoding compressed chunks: %w", err)
	}
	for key, chunk := range chunks {
		if chunks[key], err = share(a, a.Chunks, key, 0, func() (cache.Chunk, error) { return chunk, nil }); err != nil {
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
