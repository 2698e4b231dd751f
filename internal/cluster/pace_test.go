package cluster

import (
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// trickle is a body that arrives at a rate, in bytes a second.
type trickle struct{ rate int }

func (t trickle) Read(into []byte) (int, error) {
	n := min(len(into), 16<<10)
	time.Sleep(time.Duration(n) * time.Second / time.Duration(t.rate))
	return n, nil
}

func TestBackgroundDownloadsTakeHalfOfASlowLinkAndAllOfAFastOne(t *testing.T) {
	const size, downloads = 512 << 10, 5
	for rate, want := range map[int]time.Duration{
		128 << 10: (2*downloads - 1) * 4 * time.Second, // Each is followed by a rest.
		4 << 20:   2 * time.Second / 8,                 // The first goes alone.
	} {
		synctest.Test(t, func(t *testing.T) {
			var p pacer
			var all sync.WaitGroup
			started := time.Now()
			for range downloads {
				all.Go(func() {
					if p.wait(t.Context()) == nil {
						_, _ = p.read(io.LimitReader(trickle{rate}, size), true)
					}
				})
			}
			if all.Wait(); (time.Since(started) - want).Abs() > 100*time.Millisecond {
				t.Errorf("at %d bytes a second they took %s, want %s", rate, time.Since(started), want)
			}
		})
	}
}

func TestABackgroundDownloadWaitsForACallersOnASlowLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pacer
		started := time.Now()
		go func() { _, _ = p.read(io.LimitReader(trickle{128 << 10}, 1<<20), false) }()
		time.Sleep(time.Second)
		if err := p.wait(t.Context()); err != nil || time.Since(started).Round(time.Second) != 8*time.Second {
			t.Errorf("it started after %s, with %v", time.Since(started), err)
		}
	})
}
