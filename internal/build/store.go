package build

import (
	"context"
	"sync"
)

// inputHash names a value by what it was made from.
type inputHash = [32]byte

// store shares immutable values between clusters. A value is made once, and stays while someone holds it.
// The zero value is ready, and it is safe for concurrent use.
type store[V any] struct {
	mu      sync.Mutex
	entries map[inputHash]*entry[V]
	// making has a channel for each value that is being made. It closes when the attempt ends.
	making map[inputHash]chan struct{}
}

type entry[V any] struct {
	value   V
	holders int
}

// holder is one user's references into a store.
type holder[V any] struct {
	store *store[V]
	// held is guarded by the store's lock. It is nil once the holder is closed.
	held map[inputHash]*entry[V]
}

// newHolder returns a holder with no references.
func (s *store[V]) newHolder() *holder[V] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries == nil {
		s.entries, s.making = map[inputHash]*entry[V]{}, map[inputHash]chan struct{}{}
	}
	return &holder[V]{store: s, held: map[inputHash]*entry[V]{}}
}

// Get returns the value for key and holds it. It calls create only if no one has the value or is making it.
// An error is not shared, since it may be the caller's own cancellation: whoever waited tries in turn.
func (h *holder[V]) Get(ctx context.Context, key inputHash, create func() (V, error)) (value V, err error) {
	s := h.store
	for {
		s.mu.Lock()
		if found := s.entries[key]; found != nil {
			defer s.mu.Unlock()
			return h.hold(key, found.value), nil
		}
		done := s.making[key]
		if done == nil {
			s.making[key] = make(chan struct{})
			s.mu.Unlock()
			return h.make(key, create)
		}
		s.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
			return value, context.Cause(ctx)
		}
	}
}

func (h *holder[V]) make(key inputHash, create func() (V, error)) (value V, err error) {
	s := h.store
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		close(s.making[key])
		delete(s.making, key)
	}()
	if value, err = create(); err != nil {
		return value, err
	}
	return h.Put(key, value), nil
}

// Put holds the value for key. It returns the store's own if there is one, so that the caller can drop its copy.
func (h *holder[V]) Put(key inputHash, value V) V {
	h.store.mu.Lock()
	defer h.store.mu.Unlock()
	return h.hold(key, value)
}

// Retain makes values the holder's only references. One that had left the store is put back.
func (h *holder[V]) Retain(values map[inputHash]V) {
	h.store.mu.Lock()
	defer h.store.mu.Unlock()
	for key := range h.held {
		if _, kept := values[key]; !kept {
			h.drop(key)
		}
	}
	for key, value := range values {
		if h.held[key] == nil {
			h.hold(key, value)
		}
	}
}

// Close drops every reference. Work that ends later still gets its value, and holds nothing.
func (h *holder[V]) Close() {
	h.store.mu.Lock()
	defer h.store.mu.Unlock()
	for key := range h.held {
		h.drop(key)
	}
	h.held = nil
}

func (h *holder[V]) hold(key inputHash, value V) V {
	e := h.store.entries[key]
	if e == nil {
		e = &entry[V]{value: value}
	}
	if h.held != nil && h.held[key] == nil {
		e.holders++
		h.held[key], h.store.entries[key] = e, e
	}
	return e.value
}

func (h *holder[V]) drop(key inputHash) {
	if h.held[key].holders--; h.held[key].holders == 0 {
		delete(h.store.entries, key)
	}
	delete(h.held, key)
}
