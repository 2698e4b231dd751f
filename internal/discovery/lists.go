package discovery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"

	"breakwater.dev/breakwater/internal/access"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/source"
)

const (
	// heldFor is how long a failure is held against a kind for all callers. Breakwater
	// may not list users' objects, so without new evidence it assumes a recovery.
	heldFor = 45 * time.Second
	// keptFor is how long a caller whose list failed has it repeated when it
	// rediscovers. Argo CD rediscovers at least every 12 hours.
	keptFor      = 24 * time.Hour
	probeTimeout = 15 * time.Second
	// probeSpacing lets the several requests of one rediscovery share a probe.
	probeSpacing = time.Second

	maxSuspects   = 4096
	maxComplaints = 64
)

// lists knows which collections have failed to list, and for whom.
type lists struct {
	ctx        context.Context
	cluster    *cluster.Cluster
	transport  http.RoundTripper
	memory     *memory
	apisPrefix string

	mu       sync.Mutex
	suspects map[collection]*suspect
}

type suspect struct {
	listing
	last     outcome
	failedAt time.Time
	// confirmedAt is when it last failed in a way that was no single blip.
	confirmedAt time.Time
	// acted says that it has been withheld from someone.
	acted   bool
	callers *lru.Cache // The access.Caller values whose lists failed.
	probe   *probe
}

type probe struct {
	started, ended time.Time
	done           chan struct{}
}

func newLists(ctx context.Context, c *cluster.Cluster, transport http.RoundTripper, m *memory) *lists {
	return &lists{
		ctx: ctx, cluster: c, transport: transport, memory: m, suspects: map[collection]*suspect{},
		apisPrefix: strings.TrimSuffix(c.Server().Path, "/") + "/apis/",
	}
}

func (l *lists) record(list listing, caller access.Caller, result outcome) {
	gv := list.resource.GroupVersion()
	// A made-up resource takes no room, and an API that is down as a whole is handled as a whole.
	if version, _ := l.memory.recall(gv); kindsOf(version)[list.resource.Resource] == "" || l.memory.isDown(gv) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.suspects[list.collection]
	if s == nil {
		// Namespaces can be made up too, so they get only half of the room.
		if l.expire(); len(l.suspects) >= maxSuspects || list.namespace != "" && len(l.suspects) >= maxSuspects/2 {
			return
		}
		s = &suspect{listing: list, callers: lru.New(maxComplaints)}
		l.suspects[list.collection] = s
	}
	s.callers.Add(caller, nil)
	s.fail(result, result.unconvertible || !result.hung && s.last.status != 0 && time.Since(s.failedAt) < heldFor)
}

func (s *suspect) fail(result outcome, confirmed bool) {
	s.last, s.failedAt = result, time.Now()
	// What a backend does in one namespace says too little about the others.
	if confirmed && (s.namespace == "" || result.unconvertible) {
		s.confirmedAt, s.acted = s.failedAt, true
	}
}

// succeeded clears the failures that a good list disproves. A shorter page may stop before the object that cannot be converted.
func (l *lists) succeeded(list listing) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.suspects, func(c collection, s *suspect) bool {
		return c.resource == list.resource && (list.namespace == "" || list.namespace == c.namespace) &&
			(!s.last.unconvertible || list.limit >= s.limit)
	})
}

func (l *lists) forget(gv schema.GroupVersion) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.suspects, func(c collection, _ *suspect) bool { return c.resource.GroupVersion() == gv })
}

// expire also drops a kind that has lost its webhook, since its good lists are no longer observed.
func (l *lists) expire() {
	maps.DeleteFunc(l.suspects, func(_ collection, s *suspect) bool {
		return time.Since(s.failedAt) > keptFor || !s.aggregated && !l.needsWebhook(s.resource)
	})
}

// recheck repeats, with the credentials in header, the lists that failed for that same caller.
func (l *lists) recheck(key documentKey, header http.Header) (probes []*probe) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.expire(); len(l.suspects) == 0 {
		return nil
	}
	caller := access.Identify(header)
	for _, s := range l.suspects {
		if _, complained := s.callers.Get(caller); !complained || !key.covers(s.resource.GroupVersion()) {
			continue
		}
		if s.probe == nil || !s.probe.ended.IsZero() && time.Since(s.probe.ended) > probeSpacing {
			s.probe = &probe{started: time.Now(), done: make(chan struct{})}
			go l.runProbe(s, s.probe, s.probeListing(), caller, access.Credentials(header))
		}
		probes = append(probes, s.probe)
	}
	return probes
}

func (s *suspect) probeListing() listing {
	list := s.listing
	if !s.last.unconvertible {
		list.limit = 1
	}
	return list
}

func (l *lists) runProbe(s *suspect, p *probe, list listing, caller access.Caller, credentials http.Header) {
	defer close(p.done)
	status, result := l.repeat(list, credentials)
	if status == http.StatusOK {
		l.succeeded(list)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	p.ended = time.Now()
	switch {
	case result.failed():
		s.fail(result, true)
	case status >= http.StatusBadRequest && status < http.StatusInternalServerError && status != http.StatusTooManyRequests:
		s.callers.Remove(caller) // It may no longer list this, so it is no witness.
		if s.callers.Len() == 0 && l.suspects[s.collection] == s {
			delete(l.suspects, s.collection)
		}
	}
}

// repeat sends a list and reads only its status, which is 0 if there is none.
func (l *lists) repeat(list listing, credentials http.Header) (int, outcome) {
	ctx, cancel := context.WithTimeout(l.ctx, probeTimeout)
	defer cancel()
	target := l.cluster.Server().JoinPath("apis", list.resource.Group, list.resource.Version)
	if list.namespace != "" {
		target = target.JoinPath("namespaces", list.namespace)
	}
	target = target.JoinPath(list.resource.Resource)
	target.RawQuery = "limit=" + strconv.FormatInt(min(list.limit, 1<<31-1), 10)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return 0, outcome{}
	}
	request.Header = credentials
	request.Header.Set("User-Agent", "breakwater (list probe)")
	response, err := l.transport.RoundTrip(request)
	if err != nil {
		return 0, outcome{hung: list.aggregated && errors.Is(ctx.Err(), context.DeadlineExceeded)}
	}
	defer response.Body.Close()
	return response.StatusCode, judge(list, response)
}

// verdicts waits a little for probes, and returns what cannot be listed as far as this caller is concerned.
func (l *lists) verdicts(ctx context.Context, probes []*probe, header http.Header) []failure {
	for _, p := range probes {
		select {
		case <-p.done:
		case <-time.After(reply.Patience - time.Since(p.started)):
		case <-ctx.Done():
		}
	}
	caller := sync.OnceValue(func() access.Caller { return access.Identify(header) })
	return l.failures(func(s *suspect) bool {
		_, complained := s.callers.Get(caller())
		s.acted = s.acted || complained && s.probe != nil
		return complained && s.probe != nil || time.Since(s.confirmedAt) < heldFor
	})
}

// reported returns what has been withheld from any caller and not seen to recover.
func (l *lists) reported() []failure {
	return l.failures(func(s *suspect) bool { return s.acted })
}

func (l *lists) failures(counts func(*suspect) bool) (failures []failure) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expire()
	for _, s := range l.suspects {
		if !counts(s) {
			continue
		}
		// The server's own message can name objects, so it is not passed on to other callers.
		f := failure{resource: s.resource, cause: source.ListsFail, detail: fmt.Sprintf("its lists fail with status %d", s.last.status)}
		if s.last.unconvertible {
			f.cause, f.detail = source.ConversionWebhook, "its conversion webhook fails"
		} else if s.last.hung {
			f.detail = "its lists hang"
		}
		failures = append(failures, f)
	}
	return failures
}
