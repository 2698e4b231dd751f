package fleetstatus

import "testing"

func TestTheAdvisedLimitIsTheLeastThatCarriesAFleet(t *testing.T) {
	replica := func(gibibytes int) Capacity {
		return Capacity{Room: int64(float64(gibibytes<<30) * goShare * RoomShare)}
	}
	for clusters := 1; clusters <= 5000; clusters += 7 {
		watches := 100 * clusters
		if limit := MemoryLimitFor(clusters, watches); !replica(limit).Carries(clusters, watches) || replica(limit-1).Carries(clusters, watches) {
			t.Fatalf("%d clusters are told to take %d GiB", clusters, limit)
		}
	}
}
