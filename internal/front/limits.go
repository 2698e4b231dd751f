package front

import (
	"math"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/budget"
	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/internal/status"
)

// These are the API server's own limits, so the front turns away nothing that it would take.
// Like the API server's HTTP server, the front sets no time for a body or a reply.
const (
	maxHeaderBytes = 1 << 20
	// headerTimeout covers the TLS handshake too.
	headerTimeout = 32 * time.Second
	idleTimeout   = 90 * time.Second
	maxStreams    = 1000
	// uploadWindow is how much of a request's body HTTP/2 takes before anyone reads it.
	uploadWindow = 256 << 10
)

// frameSize is the least that HTTP/2 allows. A connection keeps a buffer for its largest frame, at both ends.
const frameSize = 16 << 10

// memory is what the clients of one Server share, whatever cluster they ask for. Each part
// fills for a reason of its own, so that trouble of one kind causes no other.
type memory struct {
	watches *capacity
	replies part
	bodies  *bodies
	door    *door
	metrics []prometheus.Collector
}

// part is one of the pools. short is called for each client that loses something because it is full.
type part struct {
	*budget.Pool
	short func(client string)
}

// memorySizes divides Go's memory limit. Buffers come and go quickly, so the heap holds about three times their size.
func memorySizes() (room, buffers int64) {
	limit := debug.SetMemoryLimit(-1)
	if limit == math.MaxInt64 {
		return 8 << 30, 48 << 20
	}
	return int64(float64(limit) * fleetstatus.RoomShare), limit / 20
}

func newMemory(log klog.Logger, room, buffers int64) *memory {
	lost := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "breakwater_memory_budget_revoked_total", Help: "Times that a client was delayed, refused or cut for lack of memory, by what it lost.",
	}, []string{"part", "loss"})
	m := &memory{metrics: []prometheus.Collector{lost}}
	gauge := func(name, help string, labels prometheus.Labels, value func() int64) {
		m.metrics = append(m.metrics, prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, func() float64 { return float64(value()) }))
	}
	report := func(name, loss, message string, used func() int64, limit int64) func(string) {
		gauge("breakwater_memory_budget_used_bytes", "Memory that is held for clients.", prometheus.Labels{"part": name}, used)
		gauge("breakwater_memory_budget_limit_bytes", "Memory that may be held for clients.", prometheus.Labels{"part": name}, func() int64 { return limit })
		counter, logLimit := lost.WithLabelValues(name, loss), &rate.Sometimes{Interval: 10 * time.Second}
		return func(client string) {
			counter.Inc()
			logLimit.Do(func() { log.Info(message, "part", name, "client", client) })
		}
	}
	newPart := func(name, loss, message string) part {
		pool := budget.NewPool(buffers)
		return part{pool, report(name, loss, message, pool.Used, buffers)}
	}
	m.replies = newPart("buffers", "interruption", "Cut a reply that its client had stopped reading, to make room for others")
	m.bodies = &bodies{part: newPart("bodies", "retry", "Refused a request of a caller that has many unfinished ones"), held: map[string]int64{}}
	m.door = newDoor(newPart("strangers", "retry", "Closed a connection that no API server has accepted, to make room for others"))
	m.watches = &capacity{room: room, measure: measureMemory}
	m.watches.short = report("open", "retry", "New watches wait, because memory is short: raise Breakwater's memory limit", func() int64 { return m.watches.report().Used }, room)
	gauge("breakwater_watch_headroom", "How many more watches fit into the memory limit.", nil, func() int64 { return int64(m.watches.report().Headroom()) })
	return m
}

// refuseForNow answers a request that has had no effect. client-go sends it again by itself.
func refuseForNow(w http.ResponseWriter, r *http.Request, seconds int, advice string) {
	status.Refusal{
		Code: http.StatusTooManyRequests, Reason: metav1.StatusReasonTooManyRequests, RetryAfter: seconds,
		Cause: "its memory for clients is used up; " + advice,
	}.Write(w, r)
}
