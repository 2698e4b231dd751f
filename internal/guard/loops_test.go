package guard

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"breakwater.dev/breakwater/internal/hotloop"
	"breakwater.dev/breakwater/internal/status"
)

// store answers each write with an object that holds the request's body.
type store struct {
	t         *testing.T
	mediaType string
	// rival says that someone else changes the object back between writes.
	rival    bool
	conflict bool
	value    string
	version  int
	calls    int
}

func (s *store) RoundTrip(req *http.Request) (*http.Response, error) {
	s.calls++
	if s.conflict {
		return statusReply(req, apierrors.NewConflict(schema.GroupResource{}, "x", nil).Status())
	}
	if value := readAll(s.t, req.Body); value != s.value || s.rival {
		s.value = value
		s.version++
	}
	body := encode(s.t, s.mediaType, &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Name: "x", ResourceVersion: strconv.Itoa(s.version)},
		Data:       map[string]string{"key": s.value},
	})
	if s.mediaType != runtime.ContentTypeProtobuf {
		return status.ReplyWithBody(req, http.StatusOK, s.mediaType, body), nil
	}
	resp := status.ReplyWithBody(req, http.StatusOK, s.mediaType, gzipped(s.t, body))
	resp.Header.Set("Content-Encoding", "gzip")
	return resp, nil
}

func newDamper(policy LoopPolicy) *Loops {
	return NewLoops(testConfig(), policy, hotloop.NewDetector(), scheme.Scheme)
}

// hammer patches at 20 a second, whatever the replies say, and returns the last reply with each code.
func hammer(t *testing.T, transport http.RoundTripper, path string, duration time.Duration, value func(int) string) map[int]outcome {
	replies := map[int]outcome{}
	for i, end := 0, time.Now().Add(duration); time.Now().Before(end); i++ {
		got := send(t, transport, newRequest(t, "PATCH", path, value(i), "User-Agent", "owner/v1"))
		replies[got.code] = got
		time.Sleep(50 * time.Millisecond)
	}
	return replies
}

func same(int) string          { return "same" }
func alternating(i int) string { return strconv.Itoa(i % 2) }

func TestALoopingCallerIsDampedAndReleased(t *testing.T) {
	for _, mediaType := range mediaTypes() {
		synctest.Test(t, func(t *testing.T) {
			g, upstream := newDamper(DampLoops), &store{t: t, mediaType: mediaType, rival: true}
			transport := g.Wrap(upstream)
			hammer(t, transport, configMaps+"/x", 7*time.Second, same)
			upstream.calls = 0
			refusal := hammer(t, transport, configMaps+"/x", time.Minute, same)[http.StatusTooManyRequests]
			if upstream.calls < 25 || upstream.calls > 31 {
				t.Errorf("%s: %d writes landed in a minute, want about 30", mediaType, upstream.calls)
			}
			if refusal.header.Get("Retry-After") == "" || !strings.Contains(refusal.body, "ConfigMap a/x") || refusal.warnings() == "" {
				t.Errorf("%s: got the refusal %+v", mediaType, refusal)
			}
			if loops := g.Current(); len(loops) != 1 || !loops[0].Damped || !slices.Equal(loops[0].Managers, []string{"owner"}) {
				t.Errorf("%s: got loops %+v", mediaType, loops)
			}

			for what, req := range map[string]*http.Request{
				"another object":  newRequest(t, "PATCH", configMaps+"/y", "same", "User-Agent", "owner/v1"),
				"its status":      newRequest(t, "PATCH", configMaps+"/x/status", "same", "User-Agent", "owner/v1"),
				"a dry run":       newRequest(t, "PATCH", dryRun, "same", "User-Agent", "owner/v1"),
				"a delete":        newRequest(t, "DELETE", configMaps+"/x", "same", "User-Agent", "owner/v1"),
				"another manager": newRequest(t, "PATCH", configMaps+"/x", "same", "User-Agent", "kubectl/v1"),
				"another token":   newRequest(t, "PATCH", configMaps+"/x", "same", "User-Agent", "owner/v1", "Authorization", "Bearer other"),
				"another user":    newRequest(t, "PATCH", configMaps+"/x", "same", "User-Agent", "owner/v1", "Impersonate-User", "ann"),
			} {
				if got := send(t, transport, req); got.code != http.StatusOK {
					t.Errorf("%s: %s got %d", mediaType, what, got.code)
				}
			}

			upstream.rival = false
			hammer(t, transport, configMaps+"/x", 25*time.Second, same)
			if replies := hammer(t, transport, configMaps+"/x", time.Second, same); len(replies) != 1 || len(g.Current()) != 0 {
				t.Errorf("%s: after the rival stopped, got %+v and %+v", mediaType, replies, g.Current())
			}
		})
	}
}

func TestWhatIsNeverDamped(t *testing.T) {
	for name, test := range map[string]struct {
		path     string
		duration time.Duration
		value    func(int) string
	}{
		"a Lease":                    {"/apis/coordination.k8s.io/v1/namespaces/a/leases/x", 20 * time.Second, alternating},
		"an Event":                   {"/api/v1/namespaces/a/events/x", 20 * time.Second, alternating},
		"a new Event":                {"/apis/events.k8s.io/v1/namespaces/a/events/x", 20 * time.Second, alternating},
		"a burst":                    {configMaps + "/x", 5 * time.Second, alternating},
		"steady progress":            {configMaps + "/x", 20 * time.Second, strconv.Itoa},
		"writes that change nothing": {configMaps + "/x", 20 * time.Second, same},
		"dry runs that change a lot": {dryRun, 20 * time.Second, alternating},
	} {
		synctest.Test(t, func(t *testing.T) {
			transport := newDamper(DampLoops).Wrap(&store{t: t, mediaType: runtime.ContentTypeJSON})
			if replies := hammer(t, transport, test.path, test.duration, test.value); len(replies) != 1 || replies[http.StatusOK].warnings() != "" {
				t.Errorf("%s got %+v", name, replies)
			}
		})
	}
}

func TestWithoutDampingALoopOnlyGetsAWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newDamper(WarnLoops)
		replies := hammer(t, g.Wrap(&store{t: t, mediaType: runtime.ContentTypeJSON}), configMaps+"/x", 8*time.Second, alternating)
		if len(replies) != 1 || !strings.Contains(replies[http.StatusOK].warnings(), "in a loop by owner, at .data.key") {
			t.Errorf("got %+v", replies)
		}
		if loops := g.Current(); len(loops) != 1 || loops[0].Damped || loops[0].Rate != 20 {
			t.Errorf("got loops %+v", loops)
		}
	})
}

func TestAConflictGivesTheTurnBackOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := &store{t: t, mediaType: runtime.ContentTypeJSON, rival: true}
		transport := newDamper(DampLoops).Wrap(upstream)
		hammer(t, transport, configMaps+"/x", 7*time.Second, same)
		time.Sleep(dampedInterval)
		upstream.conflict = true
		var codes []int
		for range 3 {
			codes = append(codes, send(t, transport, newRequest(t, "PATCH", configMaps+"/x", "same", "User-Agent", "owner/v1")).code)
		}
		if fmt.Sprint(codes) != "[409 409 429]" {
			t.Errorf("got %v", codes)
		}
	})
}
