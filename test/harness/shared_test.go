package harness_test

import (
	"fmt"
	"os"
	"sync/atomic"
	"testing"

	"breakwater.dev/breakwater/test/harness"
)

func TestASharedFixtureStartsOnceAndOutlivesItsFirstTest(t *testing.T) {
	var starts, closes atomic.Int32
	shared := harness.Share(func(t testing.TB) (check func() error) {
		starts.Add(1)
		t.Cleanup(func() { closes.Add(1) })
		dir := t.TempDir()
		return func() error {
			if _, err := os.Stat(dir); err != nil {
				return err
			}
			return t.Context().Err()
		}
	})
	for round := range int32(2) {
		t.Run(fmt.Sprint("round ", round), func(t *testing.T) {
			for range 100 {
				t.Run("", func(t *testing.T) { harness.Must(t, shared.Join(t)()) })
			}
		})
		if starts.Load() != round+1 || closes.Load() != round+1 {
			t.Fatalf("after round %d: %d starts and %d closes", round, starts.Load(), closes.Load())
		}
	}
}
