package core

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
)

// API is one API server, as Breakwater's own account sees it.
type API interface {
	Fetch(context.Context, cluster.Request) (cluster.Response, error)
	FetchCRD(ctx context.Context, name string) (*cluster.CRD, error)
	Watch(context.Context, cluster.Watcher) error
	RelistCRDs(context.Context) error
	CheckStarted(context.Context) error
	FetchOrigins(context.Context) (*cluster.Origins, error)
	CRDNames(context.Context) (map[string]bool, error)
	HasBackend(context.Context, schema.GroupVersion) bool
}

// Lists says which kinds discovery must keep from Argo CD, because their lists fail.
type Lists interface {
	// WithheldFrom is for the sender of one request. It may wait for a verdict on an API that the document covers.
	WithheldFrom(ctx context.Context, r *http.Request, covers func(schema.GroupVersion) bool) []discovery.Failure
	Withheld() []discovery.Failure
}

// Options say how to treat a cluster.
type Options struct {
	// RememberUnavailable keeps the last known kinds of a dead aggregated API.
	RememberUnavailable bool
	// LeanSchemaFor holds the starts of the names of the programs that get the lean v2 document.
	LeanSchemaFor []string
	// PollAPIs says how often /apis is checked when no request prompts it, and PollRest how often
	// the v3 index and /version are. The default is 5 s.
	PollAPIs, PollRest time.Duration
	// PrepareFullV2 compresses the full v2 document before a client asks for it.
	PrepareFullV2 bool
	// LazySchema fetches no schema, and watches nothing, until a client asks for OpenAPI or [Core.WantSchema] is called.
	LazySchema bool
}

// Config is what a [Core] needs.
type Config struct {
	Options
	API     API
	Builder *build.Builder
	Lists   Lists
}

var errStopped = errors.New("this cluster's documents are no longer being kept")

// Core is one cluster's reconciler.
type Core struct {
	config    Config
	limiter   *rate.Limiter
	wholeCRDs chan struct{}

	sequence atomic.Uint64
	inbox    inbox
	served   atomic.Pointer[served]
	// encodedIndex saves encoding an unchanged v3 index again.
	encodedIndex atomic.Pointer[encodedIndex]
	// lastForm is the [v2Form] of the latest request for v2 as protobuf.
	lastForm                        atomic.Int32
	upstreamV2Turn, upstreamV3Turns *semaphore.Weighted
	// lastUpstreamV2 is dropped once Breakwater has a current document of its own.
	lastUpstreamV2 atomic.Pointer[checkedV2]
	// restoredSchema is kept for the next snapshot under [Options.LazySchema], in case no schema is built.
	restoredSchema storedSchema

	// The rest belongs to the loop.
	observed *observed
	jobs     sync.WaitGroup
}

// New returns a core that makes no request until [Core.Run].
func New(config Config) *Core {
	c := &Core{
		config:  config,
		limiter: rate.NewLimiter(fetchesPerSecond, fetchBurst), wholeCRDs: make(chan struct{}, maxWholeCRDs),
		upstreamV2Turn: semaphore.NewWeighted(1), upstreamV3Turns: semaphore.NewWeighted(maxUpstreamV3),
		observed: newObserved(config.Options), inbox: inbox{wake: make(chan struct{}, 1)},
	}
	c.publish(0, nil)
	return c
}

// Suspend makes requests stop waiting for a core that cannot run yet. Call it before [Core.Run].
func (c *Core) Suspend(cause error) { c.publish(0, cause) }

// WantSchema ends the wait of [Options.LazySchema].
func (c *Core) WantSchema() { c.report(func(o *observed, _ timestamp) { o.schemaWanted = true }) }

// Route is a [reply.Router].
func (c *Core) Route(r *http.Request) (reply.Kind, reply.Lookup) {
	switch {
	case r.URL.Path == v2Path:
		return reply.OpenAPIV2, c.routeV2(r)
	case strings.HasPrefix(r.URL.Path, v3Root):
		return reply.OpenAPIV3, c.routeV3(r)
	}
	return reply.Discovery, c.routeDiscovery(r)
}

// Catalog returns the cluster's APIs, or nil until discovery has been read.
func (c *Core) Catalog() *discovery.Catalog { return c.served.Load().catalog.value }

// MayBeAggregated reports whether an extension server may be the one that answers for gv.
func (c *Core) MayBeAggregated(gv schema.GroupVersion) bool {
	return c.served.Load().originOf(gv) == source.Aggregated
}
