package cache

import (
	"context"
	"crypto/sha256"
	"runtime"
	"sync"
	"weak"
)

// Key is the hash of all that a value is made from.
type Key = [sha256.Size]byte

// Store shares immutable values. It keeps none alive: a value is there for as long as someone else refers to it.
type Store[V any] struct {
	mu     sync.Mutex
	values map[Key]weak.Pointer[V]
	// making has a channel for each value that is being made. It closes when the attempt ends.
	making map[Key]chan struct{}
}

// NewStore returns an empty store.
func NewStore[V any]() *Store[V] {
	return &Store[V]{values: map[Key]weak.Pointer[V]{}, making: map[Key]chan struct{}{}}
}

// Get returns the value for key. It calls create only if no one has the value or is making it.
// An error is not shared, since it may be the caller's own cancellation: whoever waited tries in turn.
func (s *Store[V]) Get(ctx context.Context, key Key, create func() (*V, error)) (*V, error) {
	for {
		s.mu.Lock()
		value, done := s.values[key].Value(), s.making[key]
		if value == nil && done == nil {
			s.making[key] = make(chan struct{})
			s.mu.Unlock()
			return s.make(key, create)
		}
		if s.mu.Unlock(); value != nil {
			return value, nil
		}
		select {
		case <-done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (s *Store[V]) make(key Key, create func() (*V, error)) (*V, error) {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		close(s.making[key])
		delete(s.making, key)
	}()
	value, err := create()
	if err != nil {
		return nil, err
	}
	return s.Put(key, value), nil
}

// Put offers a value for key. It returns the store's own if there is one, so that the caller can drop its copy.
func (s *Store[V]) Put(key Key, value *V) *V {
	s.mu.Lock()
	defer s.mu.Unlock()
	if found := s.values[key].Value(); found != nil {
		return found
	}
	s.values[key] = weak.Make(value)
	runtime.AddCleanup(value, s.forget, key)
	return value
}

func (s *Store[V]) forget(key Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The key may have a new value by now.
	if s.values[key].Value() == nil {
		delete(s.values, key)
	}
}
