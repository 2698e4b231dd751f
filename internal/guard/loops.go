package guard

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"math"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"

	"breakwater.dev/breakwater/internal/budget"
	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/hotloop"
	"breakwater.dev/breakwater/internal/replay"
)

const (
	// dampedInterval is the time between a damped caller's writes to its object.
	dampedInterval = 2 * time.Second
	// dampedMemory is how long a caller counts as damped after its last turn.
	dampedMemory = 10 * time.Second
	// maxManager is the API server's own limit on the name of a field manager.
	maxManager = 128
	// A decoded object takes up to decodedSize times the memory of its encoding.
	decodedSize = 8
)

// LoopPolicy says what [Loops] does about a caller that keeps a loop up.
type LoopPolicy int

const (
	// WarnLoops forwards its writes, with a warning.
	WarnLoops LoopPolicy = iota
	// DampLoops answers most of them with 429.
	DampLoops
)

// Loops shows forwarded writes to a detector, and acts on callers that it finds looping.
type Loops struct {
	Config
	policy   LoopPolicy
	detector *hotloop.Detector
	// types decodes protobuf, which does not describe itself.
	types  runtime.Decoder
	seed   maphash.Seed
	damped prometheus.Counter
	// logLimit keeps a loop from flooding the log.
	logLimit rate.Sometimes

	mu sync.Mutex
	// turns has an entry only for callers that the detector has confirmed, which bounds it.
	turns map[hotloop.Write]*turn
}

// turn is when a damped caller may next write.
type turn struct {
	next time.Time
	// lastConflict is when a conflict last gave a turn back.
	lastConflict time.Time
}

// NewLoops returns the guard and registers its metrics. Writes in protobuf are
// examined only if their kind is in types.
func NewLoops(config Config, policy LoopPolicy, detector *hotloop.Detector, types *runtime.Scheme) *Loops {
	metrics := promauto.With(config.Metrics)
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "breakwater_hot_loops",
		Help: "Objects that are being rewritten in a loop.",
	}, func() float64 { return float64(len(detector.Loops())) })
	return &Loops{
		Config:   config,
		policy:   policy,
		detector: detector,
		types:    protobuf.NewSerializer(types, types),
		seed:     maphash.MakeSeed(),
		logLimit: rate.Sometimes{Interval: time.Minute},
		turns:    map[hotloop.Write]*turn{},
		damped: metrics.NewCounter(prometheus.CounterOpts{
			Name: "breakwater_damped_writes_total",
			Help: "Writes that were answered with 429 because their caller is in a loop.",
		}),
	}
}

// Current returns the loops that are going on.
func (g *Loops) Current() []diagnose.WriteLoop {
	loops := g.detector.Loops()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.forget()
	for w := range g.turns {
		for i, loop := range loops {
			if w.Object == (hotloop.Ref{Group: loop.Object.Group, Resource: loop.Object.Resource, Namespace: loop.Object.Namespace, Name: loop.Object.Name}) {
				loops[i].Damped = true
			}
		}
	}
	return loops
}

// Wrap puts the guard in front of next.
func (g *Loops) Wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		w, ok := g.writeOf(req)
		if !ok {
			return next.RoundTrip(req)
		}
		loop, looping := g.detector.Confirmed(w)
		if looping && g.policy == DampLoops {
			if wait := g.takeTurn(w, loop); wait > 0 {
				if req.Body != nil {
					req.Body.Close() // A RoundTripper must, even if it sends nothing.
				}
				g.damped.Inc()
				message := fmt.Sprintf("Breakwater is slowing this caller's writes (--damp-hot-loops), because %s", describeLoop(loop))
				status := apierrors.NewTooManyRequests(oneLine(message), int(math.Ceil(wait.Seconds()))).Status()
				return refuse(req, status, "slowing this caller's writes, because "+describeLoop(loop)), nil
			}
		}
		resp, err := g.forward(next, req, w)
		if err != nil || !looping {
			return resp, err
		}
		if resp.StatusCode == http.StatusConflict {
			g.allowRetryAfterConflict(w)
		}
		g.logLimit.Do(func() {
			g.Log.Info("A caller keeps a write loop going", "loop", oneLine(describeLoop(loop)), "manager", w.Caller.Manager, "rate", loop.Rate)
		})
		// The text holds no rate, so that clients that drop repeated warnings can.
		warn(resp, "%s", describeLoop(loop))
		return resp, nil
	})
}

// writeOf returns false for a request that can be no part of a loop.
func (g *Loops) writeOf(req *http.Request) (hotloop.Write, bool) {
	if req.Method != http.MethodPut && req.Method != http.MethodPatch {
		return hotloop.Write{}, false
	}
	t, ok := g.parseWrite(req)
	if !ok || t.name == "" || isHeartbeat(t) {
		return hotloop.Write{}, false
	}
	query := req.URL.Query()
	if isDryRun(query["dryRun"]) {
		return hotloop.Write{}, false
	}
	object := t.object(t.name)
	w := hotloop.Write{Object: hotloop.Ref{Group: object.Group, Resource: object.Resource, Namespace: object.Namespace, Name: object.Name}}
	if t.subresource == "status" {
		w.Caller.Subresource = "status"
	} else if t.subresource != "" {
		// Other subresources, such as scale, are objects of another kind.
		w.Object.Resource += "/" + t.subresource
	}
	// Upstream names the manager in the same way.
	agent, _, _ := strings.Cut(req.UserAgent(), "/")
	manager := cmp.Or(query.Get("fieldManager"), agent)
	w.Caller.Manager = oneLine(manager[:min(len(manager), maxManager)])
	w.Caller.Identity = maphash.Comparable(g.seed, caller.IDOf(req))
	return w, true
}

// isHeartbeat reports whether a resource is meant to be written all the time.
// Slowing a Lease would cost a controller its leadership.
func isHeartbeat(t target) bool {
	switch t.String() {
	case "leases.coordination.k8s.io", "leasecandidates.coordination.k8s.io", "events", "events.events.k8s.io":
		return true
	}
	return false
}

// forward sends a write, and looks at bodies only for an object that changes often.
func (g *Loops) forward(next http.RoundTripper, req *http.Request, w hotloop.Write) (*http.Response, error) {
	known := req.Method == http.MethodPut && g.detector.Knows(w)
	req, recording := replay.Record(req)
	defer recording.Release()
	resp, err := next.RoundTrip(req)
	if err != nil || !succeeded(resp) || !g.detector.Wrote(w) {
		return resp, err
	}
	var sent []byte
	if known {
		sent, _ = recording.Body()
	}
	g.examine(w, req, sent, resp)
	return resp, nil
}

// examine shows the detector a write that has succeeded. Nothing that goes wrong here may cost the caller its reply.
func (g *Loops) examine(w hotloop.Write, req *http.Request, sent []byte, resp *http.Response) {
	defer func() {
		if cause := recover(); cause != nil {
			g.logLimit.Do(func() {
				g.Log.Error(nil, "Cannot examine a write for loops", "resource", oneLine(w.Object.Resource), "panic", fmt.Sprintf("%T", cause))
			})
		}
	}()
	decoding := budget.From(req.Context()).Claim()
	defer decoding.Release()
	reply, err := peekReply(resp, maxObjectBytes)
	if err != nil || !decoding.Try(decodedSize*int64(len(reply.data)+len(sent))) {
		return
	}
	if result := g.objectIn(reply); result != nil {
		var read metav1.PartialObjectMetadata
		if body, err := unpack(req.Header, sent, maxObjectBytes); err != nil || body.decode(&read) != nil {
			read.ManagedFields = nil
		}
		apply := strings.HasPrefix(req.Header.Get("Content-Type"), "application/apply-patch+")
		g.detector.Examine(w, hotloop.Sent{Apply: apply, Read: read.ManagedFields}, result)
	}
}

// objectIn returns the whole object in a reply, or nil if it holds none.
func (g *Loops) objectIn(body payload) hotloop.Object {
	var err error
	var decoded runtime.Object = &unstructured.Unstructured{}
	if body.mediaType == runtime.ContentTypeProtobuf {
		decoded, _, err = g.types.Decode(body.data, nil, nil)
	} else {
		err = body.decode(decoded)
	}
	object, ok := decoded.(hotloop.Object)
	// A Table or bare metadata would look the same after writes that differ.
	if err != nil || !ok || object.GetName() == "" || object.GetObjectKind().GroupVersionKind().Group == metav1.GroupName {
		return nil
	}
	return object
}

// takeTurn returns how long a looping caller must wait, or 0 if it may write now.
func (g *Loops) takeTurn(w hotloop.Write, loop diagnose.WriteLoop) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	t := g.turns[w]
	if t == nil {
		g.forget()
		g.Log.Info("Damping a caller's writes to an object", "object", oneLine(loop.Object.String()), "manager", w.Caller.Manager, "rate", loop.Rate)
		t = &turn{}
		g.turns[w] = t
	}
	if wait := time.Until(t.next); wait > 0 {
		return wait
	}
	t.next = time.Now().Add(dampedInterval)
	return 0
}

// allowRetryAfterConflict lets a caller try again at once after a conflict. An update that has
// waited for its turn is stale by then, so without this it might never land.
func (g *Loops) allowRetryAfterConflict(w hotloop.Write) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if t := g.turns[w]; t != nil && time.Since(t.lastConflict) >= dampedInterval {
		t.next, t.lastConflict = time.Now(), time.Now()
	}
}

func (g *Loops) forget() {
	maps.DeleteFunc(g.turns, func(_ hotloop.Write, t *turn) bool { return time.Since(t.next) > dampedMemory })
}

func describeLoop(loop diagnose.WriteLoop) string {
	text := loop.Object.String() + " is being rewritten in a loop"
	if len(loop.Managers) > 0 {
		text += " by " + strings.Join(loop.Managers, " and ")
	}
	if len(loop.Fields) > 0 {
		text += ", at " + strings.Join(loop.Fields, ", ")
	}
	return text
}
