package core

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/lists"
	"breakwater.dev/breakwater/internal/reply"
)

// API is one API server, as Breakwater's own account sees it.
type API interface {
	Fetch(context.Context, cluster.Request) (cluster.Response, error)
	FetchCRD(ctx context.Context, name string) (*cluster.CRD, error)
	Watch(context.Context, cluster.Watcher) error
	RelistCRDs(context.Context) error
	CheckStarted(context.Context) error
	HasBackend(context.Context, schema.GroupVersion) bool
}

// Options say how to treat a cluster.
type Options struct {
	// RememberUnavailable keeps the last known kinds of a dead aggregated API.
	RememberUnavailable bool
	// WithholdUnlistable steers a caller away from kinds whose lists fail for it.
	WithholdUnlistable bool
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
	Server  *url.URL
	// Callers carries the lists that are repeated as their callers. It must add no credentials of Breakwater's.
	Callers http.RoundTripper
}

// Fetches that no request is waiting for are limited to this rate. The burst lets a cold start run at full speed.
const fetchesPerSecond, fetchBurst = 50, 300

// maxWholeCRDs bounds the schemas that are in memory, waiting to be built. The watch waits for room.
const maxWholeCRDs = 4

var errStopped = errors.New("this cluster's documents are no longer being kept")

// Core is one cluster's reconciler.
type Core struct {
	config    Config
	prober    *lists.Prober
	limiter   *rate.Limiter
	wholeCRDs chan struct{}

	moments atomic.Uint64
	inbox   inbox
	served  atomic.Pointer[served]
	// encodedIndex saves encoding an unchanged v3 index again.
	encodedIndex atomic.Pointer[encodedIndex]
	// lastForm is the [v2Form] of the latest request for v2 as protobuf.
	lastForm atomic.Int32
	// forwardsFirstDiscovery is set by [Core.ForwardDiscoveryUntilReady].
	forwardsFirstDiscovery atomic.Bool

	// restoredSchema is kept for the next snapshot under [Options.LazySchema], in case no schema is built.
	restoredSchema storedSchema

	// The rest belongs to the loop.
	observed *observed
	jobs     sync.WaitGroup
}

// New returns a core that makes no request until [Core.Run].
func New(config Config) *Core {
	c := &Core{
		config: config, prober: &lists.Prober{Server: config.Server, Transport: config.Callers},
		limiter: rate.NewLimiter(fetchesPerSecond, fetchBurst), wholeCRDs: make(chan struct{}, maxWholeCRDs),
		observed: newObserved(config.Options), inbox: inbox{wake: make(chan struct{}, 1)},
	}
	c.publish(0, nil)
	return c
}

// Suspend makes requests stop waiting for a core that cannot run yet. Call it before [Core.Run].
func (c *Core) Suspend(cause error) { c.publish(0, cause) }

// ForwardDiscoveryUntilReady keeps discovery from waiting for the start. It is for a cluster that is known to have no dead API.
func (c *Core) ForwardDiscoveryUntilReady() { c.forwardsFirstDiscovery.Store(true) }

// WantSchema ends the wait of [Options.LazySchema].
func (c *Core) WantSchema() { c.report(func(o *observed, _ moment) { o.schemaWanted = true }) }

// Stores returns the documents that the front serves.
func (c *Core) Stores() []reply.Store {
	return []reply.Store{discoveryStore{c}, v2Store{c}, v3Store{c}}
}

// Observe wraps a transport that carries callers' requests, to learn which kinds cannot be listed.
func (c *Core) Observe(next http.RoundTripper) http.RoundTripper {
	return &lists.Observer{Server: c.config.Server, Witness: listWitness{c}, Next: next}
}
