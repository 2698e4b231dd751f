package robustness

import (
	"context"
	"net/http"
	"time"

	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/harness"
	"breakwater.dev/breakwater/test/robustness/history"
)

// victim is the replica that gets killed. The other runs throughout, so that its footprint shows any leak.
const victim, survivor = 1, 0

// An outage takes a whole server away.
type outage struct {
	name    string
	effect  history.Effect
	server  *rest.Config
	begin   func()
	restore func(context.Context) error
}

func (r *run) outages() []outage {
	upstream, replica := r.cluster.Config(r.agent), r.replicas[victim]
	resume := func(ctx context.Context) error {
		r.cluster.Resume()
		return harness.Until(ctx, r.cluster.Ready)
	}
	return []outage{
		{"API server paused", history.StopsUpstream, upstream, r.cluster.Pause, resume},
		{"API server killed", history.StopsUpstream, upstream, r.cluster.Kill, r.cluster.Start},
		{"replica killed", history.StopsReplica, replica.Config(r.agent), replica.Kill, replica.Start},
	}
}

func (r *run) suffer(ctx context.Context, o outage, length time.Duration) {
	fault := history.Fault{Name: o.name, Effect: o.effect, Replica: victim, Span: history.Span{Start: r.now()}}
	o.begin()
	fault.Certain.Start = r.now()
	probeCtx, cancel := context.WithTimeout(ctx, time.Second)
	if _, err := harness.Get(probeCtx, o.server, "/version"); err != nil {
		fault.Proof = err.Error()
	}
	cancel()
	r.logf("%s: %s", o.name, fault.Proof)
	// The agents' own requests may all be stuck, so some are made that begin and end inside the outage.
	readAtOnce(ctx, r.readers(0, 1))
	if o.effect == history.StopsUpstream {
		r.attemptInOutage(ctx)
	} else {
		r.probeDirectly(ctx)
	}
	sleep(ctx, length)
	fault.Certain.End = r.now()
	harness.Must(r.t, o.restore(ctx))
	if o.effect == history.StopsReplica {
		// A new process knows no caller. The next outage must find this one known.
		readAtOnce(ctx, r.readers(victim))
	}
	fault.End = r.now()
	record(r, &r.history.Faults, fault)
	r.logf("%s: over", o.name)
}

// attemptInOutage asks for a document that the replica holds, as a caller whom it has never seen.
func (r *run) attemptInOutage(ctx context.Context) {
	// Longer than a replica waits for upstream before it turns to its memory.
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	stranger := r.replicas[survivor].Config(harness.User{Token: "a-stranger"})
	call, _ := r.send(ctx, request{replica: survivor, config: stranger, method: http.MethodGet, path: "/openapi/v2"})
	record(r, &r.history.Attempts, history.Attempt{Call: call, Caller: "stranger", Path: "/openapi/v2", Want: http.StatusUnauthorized})
}
