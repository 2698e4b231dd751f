package app

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
)

func TestMemoryIsTrimmedOnceAfterABurst(t *testing.T) {
	for name, c := range map[string]struct {
		// megabytes is what each interval allocates, and want lists the intervals that end in a trim.
		megabytes []uint64
		want      []int
		live      uint64
	}{
		"idle":       {megabytes: []uint64{1, 0, 1, 0}},
		"busy":       {megabytes: []uint64{100, 100, 9, 100}},
		"two bursts": {megabytes: []uint64{100, 50, 1, 1, 1, 40, 0, 0}, want: []int{2, 6}},
		"a trickle":  {megabytes: []uint64{7, 7, 7, 7, 7, 7}, want: []int{4}},
		"a fleet":    {megabytes: []uint64{900, 900, 20, 20, 20, 20}, live: 400 << 20, want: []int{2}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, stop := context.WithCancel(t.Context())
				defer stop()
				var total uint64
				var trimmed []int
				interval := -1
				trimWhenIdle(ctx, func() heapUse {
					if interval++; interval == len(c.megabytes)-1 {
						stop()
					}
					total += c.megabytes[interval] << 20
					return heapUse{allocated: total, live: c.live}
				}, func() { trimmed = append(trimmed, interval) })
				if !slices.Equal(trimmed, c.want) {
					t.Errorf("trimmed after intervals %v, want %v", trimmed, c.want)
				}
			})
		})
	}
}
