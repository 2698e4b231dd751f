package lists

import (
	"net/http"
	"testing"
	"time"
)

func TestWhichReadsAreRepeated(t *testing.T) {
	leaderChanged := failWith(http.StatusInternalServerError, "etcdserver: leader changed")
	for name, c := range map[string]struct {
		target   string
		fault    transport
		repeated bool
	}{
		"a list":            {target: widgets, fault: leaderChanged, repeated: true},
		"with any selector": {target: widgets + "?fieldSelector=a%3Db", fault: leaderChanged, repeated: true},
		"an object":         {target: widgets + "/a", fault: failWith(http.StatusBadGateway, ""), repeated: true},
		"a subresource":     {target: widgets + "/a/proxy", fault: leaderChanged},
		"a denial":          {target: widgets, fault: failWith(http.StatusForbidden, "")},
		"throttling":        {target: widgets, fault: failWith(http.StatusTooManyRequests, "")},
		"a timeout":         {target: widgets, fault: failWith(http.StatusGatewayTimeout, "")},
		"etcd's overload":   {target: widgets, fault: failWith(http.StatusInternalServerError, "etcdserver: request timed out")},
		"a short deadline":  {target: widgets + "?timeout=300ms", fault: leaderChanged},
		"the client's retry": {target: widgets, fault: func(*http.Request) *http.Response {
			return answer(http.StatusServiceUnavailable, "", "Retry-After", "1")
		}},
		"a slow failure": {target: widgets, fault: func(r *http.Request) *http.Response { time.Sleep(5 * time.Second); return leaderChanged(r) }},
	} {
		inBubble(t, func(b *bed) {
			tracker, _ := b.replica()
			b.setFault(widgets, func(r *http.Request) *http.Response {
				b.setFault(widgets, nil)
				return c.fault(r)
			})
			if status, body := (client{bed: b, program: "kubectl"}).get(tracker, c.target); (body == lastPage) != c.repeated {
				t.Errorf("%s: got %d %s", name, status, body)
			}
		})
	}
}

func TestRepeatsDoNotAddToAnOverload(t *testing.T) {
	inBubble(t, func(b *bed) {
		tracker, _ := b.replica()
		kubectl := client{bed: b, program: "kubectl"}
		b.setFault(widgets, broken)
		for range 100 {
			_, body := kubectl.get(tracker, widgets+"/a")
			b.expect("the error", body, "cannot decrypt")
		}
		if sent := b.count(widgets + "/a"); sent <= 100 || sent > 110 {
			t.Errorf("100 reads became %d", sent)
		}

		b.setFault(widgets, nil)
		for range 50 {
			kubectl.get(tracker, widgets+"/a")
		}
		b.setFault(widgets, func(r *http.Request) *http.Response { b.setFault(widgets, nil); return broken(r) })
		_, body := kubectl.get(tracker, widgets+"/a")
		b.expect("a blip after the overload", body, lastPage)
	})
}
