package cache

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
)

func TestAValueIsMadeOnceAndStaysWhileItIsUsed(t *testing.T) {
	s, key := NewStore[Chunk](), Key{1}
	create := func() (*Chunk, error) { return new(Chunk), nil }
	made, _ := s.Get(t.Context(), key, create)
	runtime.GC()
	s.forget(key) // As the late cleanup of an earlier value would.
	if found, _ := s.Get(t.Context(), key, create); found != made {
		t.Fatal("the value was made again")
	}
	if s.Put(key, new(Chunk)) != made {
		t.Error("Put kept a second copy")
	}
	for left, collections := 1, 0; left > 0; collections++ {
		if runtime.GC(); collections == 1000 {
			t.Fatal("the store keeps a value that no one uses")
		}
		s.mu.Lock()
		left = len(s.values)
		s.mu.Unlock()
	}
}

func TestWaitersShareAValueButNotAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewStore[int]()
		fail, results, made := make(chan error), make(chan *int, 3), 0
		go func() { _, _ = s.Get(t.Context(), Key{}, func() (*int, error) { return nil, <-fail }) }()
		synctest.Wait()
		for range cap(results) {
			go func() {
				value, _ := s.Get(t.Context(), Key{}, func() (*int, error) { made++; return new(7), nil })
				results <- value
			}()
		}
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := s.Get(cancelled, Key{}, nil); !errors.Is(err, context.Canceled) {
			t.Errorf("a waiter that gave up got: %v", err)
		}
		synctest.Wait()
		fail <- errors.New("its cluster stopped")
		for range cap(results) {
			if value := <-results; *value != 7 {
				t.Errorf("a waiter got %d", *value)
			}
		}
		if made != 1 {
			t.Errorf("the value was made %d times", made)
		}
	})
}
