package fleetstatus

// What a replica holds in heap and stacks, from "make bench SCENARIOS=watches,fleet".
const (
	processBytes = 60 << 20
	clusterBytes = 1200 << 10
	// WatchBytes is one forwarded watch.
	WatchBytes = 25 << 10
)

const (
	// goShare is Go's memory limit as a part of the container's.
	goShare = 0.9
	// RoomShare is the part of Go's memory limit from which new watches wait. The collector needs the rest.
	RoomShare = 0.8
)

// Capacity says how full a replica is.
type Capacity struct {
	// Room is how many bytes of heap and stacks it may use before new watches wait, and Used how many it does.
	Room int64 `json:"room"`
	Used int64 `json:"used"`
	// Watches counts the forwarded watches that are open, and Waiting those that wait for room.
	Watches int `json:"watches"`
	Waiting int `json:"waiting"`
}

// Headroom returns how many more watches fit.
func (c Capacity) Headroom() int { return int(max(c.Room-c.Used, 0) / WatchBytes) }

// Carries reports whether the replica has room for so many clusters and watches in all. Argo CD
// holds one watch for each kind in each cluster.
func (c Capacity) Carries(clusters, watches int) bool { return bytesFor(clusters, watches) <= c.Room }

// MemoryLimitFor returns the container's memory limit, in GiB, that carries so many clusters and watches in all.
func MemoryLimitFor(clusters, watches int) int {
	return int(float64(bytesFor(clusters, watches))/RoomShare/goShare)>>30 + 1
}

func bytesFor(clusters, watches int) int64 {
	return processBytes + int64(clusters)*clusterBytes + int64(watches)*WatchBytes
}
