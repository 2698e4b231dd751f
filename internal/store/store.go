// Package store shares immutable values between clusters. A value is found by the
// hash of what it was made from, is made once, and stays while someone holds it.
package store

import (
	"context"
	"sync"
)

// Key is the hash of a value's input.
type Key = [32]byte

// Store holds values of one type. The zero value is ready, and it is safe for concurrent use.
type Store[V any] struct {
	mu      sync.Mutex
	entries map[Key]*entry[V]
	// making has a channel for each value that is being made. It closes when the attempt ends.
	making map[Key]chan struct{}
}

type entry[V any] struct {
	value   V
	holders int
}

// Len returns the number of values that are held.
func (s *Store[V]) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.entries)
}

// Holder is one user's references into a store.
type Holder[V any] struct {
	store *Store[V]
	// held is guarded by the store's lock. It is nil once the holder is closed.
	held map[Key]*entry[V]
}

// NewHolder returns a holder with no references.
func (s *Store[V]) NewHolder() *Holder[V] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries == nil {
		s.entries, s.making = map[Key]*entry[V]{}, map[Key]chan struct{}{}
	}
	return &Holder[V]{store: s, held: map[Key]*entry[V]{}}
}

// Get returns the value for key and holds it. It calls create only if no one has the value or is making it.
// An error is not shared, since it may be the caller's own cancellation: whoever waited tries in turn.
func (h *Holder[V]) Get(ctx context.Context, key Key, create func() (V, error)) (value V, err error) {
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

func (h *Holder[V]) make(key Key, create func() (V, error)) (value V, err error) {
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
func (h *Holder[V]) Put(key Key, value V) V {
	h.store.mu.Lock()
	defer h.store.mu.Unlock()
	return h.hold(key, value)
}

// Retain makes values the holder's only references. One that had left the store is put back.
func (h *Holder[V]) Retain(values map[Key]V) {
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
func (h *Holder[V]) Close() {
	h.store.mu.Lock()
	defer h.store.mu.Unlock()
	for key := range h.held {
		h.drop(key)
	}
	h.held = nil
}

func (h *Holder[V]) hold(key Key, value V) V {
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

func (h *Holder[V]) drop(key Key) {
	if h.held[key].holders--; h.held[key].holders == 0 {
		delete(h.store.entries, key)
	}
	delete(h.held, key)
}
