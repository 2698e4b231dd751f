package argocd

import (
	"fmt"
	"strings"
	"testing"

	"breakwater.dev/breakwater/internal/fleetstatus"
)

func TestEveryReplicaMustCarryTheWholeLoad(t *testing.T) {
	replica := func(gibibytes float64, open int) fleetstatus.Capacity {
		return fleetstatus.Capacity{Room: int64(gibibytes * 0.9 * fleetstatus.RoomShare * (1 << 30)), Watches: open}
	}
	fleet := load{500, 50_000}
	needed := fleetstatus.MemoryLimitFor(fleet.clusters, fleet.watches)
	for name, test := range map[string]struct {
		replicas       []fleetstatus.Capacity
		present, added load
		fits           bool
	}{
		"with the limit that it advises":    {[]fleetstatus.Capacity{replica(float64(needed), 0)}, load{}, fleet, true},
		"with one small replica":            {[]fleetstatus.Capacity{replica(float64(needed), 0), replica(1, 0)}, load{}, fleet, false},
		"one more, on what others share":    {[]fleetstatus.Capacity{replica(1, 20_000), replica(1, 20_000)}, load{10, 0}, load{1, 100}, false},
		"what is open is not counted twice": {[]fleetstatus.Capacity{replica(1, 15_000)}, load{10, 15_000}, load{1, 100}, true},
		"with no replica to ask":            {nil, load{}, fleet, true},
	} {
		var said strings.Builder
		err := judgeCapacity(test.replicas, test.present, test.added, &said)
		if test.fits != (err == nil) || !strings.Contains(fmt.Sprint(err, &said), "needs a memory limit of") {
			t.Errorf("%s: %v, and it says %q", name, err, &said)
		}
	}
}
