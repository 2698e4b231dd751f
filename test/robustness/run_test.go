package robustness

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/harness"
	"breakwater.dev/breakwater/test/robustness/history"
)

// clientTimeout is client-go's for discovery.
const clientTimeout = 32 * time.Second

// A run is the system under test and its record.
type run struct {
	t        *testing.T
	seed     uint64
	started  time.Time
	cluster  *harness.Cluster
	replicas [2]*harness.Breakwater
	agent    harness.User
	parsed   parser
	// deleting keeps a CRD from vanishing between Argo CD's discovery and its list, which fails a sync on any cluster.
	deleting sync.Mutex

	mu      sync.Mutex
	history history.History
}

func (r *run) now() time.Duration { return time.Since(r.started) }

func (r *run) logf(format string, args ...any) {
	r.t.Helper()
	r.t.Logf("%6.1fs "+format, append([]any{r.now().Seconds()}, args...)...)
}

func (r *run) random(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(r.seed, stream)) }

// record appends to one of the lists in r.history.
func record[T any](r *run, list *[]T, item T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*list = append(*list, item)
}

// repeat calls step, with a pause after each, until ctx ends. A step's own requests are not cut
// short by that, so that the record holds no failure that the test itself caused.
func repeat(ctx context.Context, pause time.Duration, step func(context.Context)) {
	for ctx.Err() == nil {
		step(context.WithoutCancel(ctx))
		sleep(ctx, pause)
	}
}

// sleep paces traffic and faults. Nothing that is checked depends on its length.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

type request struct {
	replica      int
	config       *rest.Config
	method, path string
	body         []byte
	headers      []string
}

// send makes one request with no retry, and describes it for the record.
func (r *run) send(ctx context.Context, q request) (history.Call, harness.Reply) {
	ctx, cancel := context.WithTimeout(ctx, clientTimeout)
	defer cancel()
	call := history.Call{Replica: q.replica}
	call.Start = r.now()
	reply, err := harness.Do(ctx, q.config, q.method, q.path, q.body, q.headers...)
	call.End = r.now()
	if err != nil {
		call.Error = err.Error()
		return call, harness.Reply{}
	}
	call.Code, call.RetryAfter = reply.Status, reply.Header.Get("Retry-After") != ""
	if reply.Status >= http.StatusBadRequest {
		var status metav1.Status
		call.IsStatus = json.Unmarshal(reply.Body, &status) == nil && status.Kind == "Status"
		call.Error = string(reply.Body[:min(len(reply.Body), 400)])
	}
	return call, reply
}

// getDirectly returns an error unless the API server itself answers 200 in time.
func (r *run) getDirectly(ctx context.Context, timeout time.Duration, path string, headers ...string) (harness.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := harness.Get(ctx, r.cluster.Config(r.agent), path, headers...)
	if err != nil {
		return reply, err
	}
	return reply, reply.Expect(http.StatusOK)
}
