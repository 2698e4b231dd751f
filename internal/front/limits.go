package front

import (
	"math"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/budget"
	"breakwater.dev/breakwater/internal/printable"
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

// What things cost in heap and stack, from profiles of "make bench SCENARIOS=watches,stalls".
const (
	connectionCost = 64 << 10
	requestCost    = 32 << 10
	// upgradeCost is a connection to the API server and two copy buffers.
	upgradeCost = connectionCost + 2*replyBufferSize
	// headerCost is a header's entry in a map, in the request and in its forwarded copy.
	headerCost = 200
)

// memoryBudget is the memory that the clients of one Server share, whatever cluster they ask for.
// It has two parts, so that clients that stall cannot push out the watches of those that do not.
type memoryBudget struct {
	// open pays for each connection and request.
	open *budget.Pool
	// buffers pays for what is on its way: headers, bodies, and replies that have yet to be read.
	buffers *budget.Pool
	metrics []prometheus.Collector
}

// budgetSizes divides Go's memory limit. The rest of it is for the documents and their builds.
// Buffers come and go quickly, so the heap holds about three times their size.
func budgetSizes() (open, buffers int64) {
	limit := debug.SetMemoryLimit(-1)
	if limit == math.MaxInt64 {
		return 2 << 30, 80 << 20
	}
	return limit / 2, limit / 12
}

func newMemoryBudget(log klog.Logger, open, buffers int64) *memoryBudget {
	revoked := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "breakwater_memory_budget_revoked_total", Help: "Times that a client had to give memory back, by what it lost.",
	}, []string{"part", "loss"})
	b := &memoryBudget{metrics: []prometheus.Collector{revoked}}
	newPart := func(part string, limit int64) *budget.Pool {
		for loss := range budget.Outcome + 1 {
			revoked.WithLabelValues(part, loss.String())
		}
		logLimit := &rate.Sometimes{Interval: 10 * time.Second}
		pool := budget.NewPool(limit, func(owner budget.Owner, loss budget.Loss) {
			revoked.WithLabelValues(part, loss.String()).Inc()
			logLimit.Do(func() {
				log.Info("The memory budget is full, so the client that holds the most gives some back",
					"part", part, "client", owner.Address, "host", printable.Short(owner.Cluster, 256), "loss", loss.String())
			})
		})
		gauge := func(name, help string, value func() int64) {
			b.metrics = append(b.metrics, prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: prometheus.Labels{"part": part}},
				func() float64 { return float64(value()) }))
		}
		gauge("breakwater_memory_budget_used_bytes", "Memory that is held for clients.", pool.Used)
		gauge("breakwater_memory_budget_limit_bytes", "Memory that may be held for clients.", pool.Limit)
		return pool
	}
	b.open, b.buffers = newPart("open", open), newPart("buffers", buffers)
	return b
}
