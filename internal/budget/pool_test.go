package budget

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

func ignore(Owner, Loss) {}

type holding struct {
	name  string
	owner Owner
	loss  Loss
	size  int64
}

func TestWhoPaysWhenThePoolIsFull(t *testing.T) {
	ann, bob := Owner{"10.0.0.1", "prod", "ann"}, Owner{"10.0.0.1", "prod", "bob"}
	in := func(cluster, caller string) Owner { return Owner{"10.0.0.2", cluster, caller} }
	for name, test := range map[string]struct {
		// The pool has 100 bytes, and the claims are made in order.
		claims  []holding
		revoked []string
	}{
		"one client may use it all": {[]holding{{"a", ann, Retry, 60}, {"b", ann, Extra, 40}}, nil},
		"the largest caller, not the newcomer": {
			[]holding{{"a", ann, Outcome, 45}, {"b", ann, Outcome, 45}, {"new", bob, Extra, 20}}, []string{"a"}},
		"the smallest loss first": {
			[]holding{{"write", ann, Outcome, 50}, {"copy", ann, Extra, 5}, {"upload", ann, Retry, 15}, {"list", ann, Interruption, 25}, {"new", bob, Retry, 20}},
			[]string{"copy", "upload"}},
		"the largest of equal losses": {
			[]holding{{"small", ann, Retry, 30}, {"large", ann, Retry, 60}, {"new", bob, Retry, 20}}, []string{"large"}},
		"the largest caller's new request, not its open one": {
			[]holding{{"open", ann, Interruption, 90}, {"new", ann, Retry, 20}}, []string{"new"}},
		"an address with many names": {
			[]holding{{"ann", ann, Retry, 30}, {"x", in("x", "x"), Retry, 26}, {"y", in("y", "y"), Retry, 24}, {"z", in("z", "z"), Retry, 25}}, []string{"x"}},
		"a cluster with many callers": {
			[]holding{{"quiet", in("a", "x"), Retry, 45}, {"x", in("b", "x"), Retry, 31}, {"y", in("b", "y"), Retry, 30}}, []string{"x"}},
		"a claim that can never fit costs no one else": {
			[]holding{{"copy", ann, Extra, 10}, {"huge", ann, Outcome, 101}}, []string{"huge"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var mu sync.Mutex
				var revoked []string
				pool := NewPool(100, ignore)
				for _, h := range test.claims {
					granted := pool.Claim(h.owner, h.loss, func() {
						mu.Lock()
						defer mu.Unlock()
						revoked = append(revoked, h.name)
					}).Resize(h.size)
					if synctest.Wait(); granted == slices.Contains(revoked, h.name) {
						t.Errorf("%s: granted is %t, and %v are revoked", h.name, granted, revoked)
					}
				}
				if slices.Sort(revoked); !slices.Equal(revoked, test.revoked) {
					t.Errorf("revoked %v, want %v", revoked, test.revoked)
				}
			})
		})
	}
}

func TestThePoolStaysWithinItsLimitAndKeepsNothing(t *testing.T) {
	const limit = 1000
	random, pool := rand.New(rand.NewPCG(1, 2)), NewPool(limit, ignore)
	modest := pool.Claim(Owner{Address: "modest"}, Extra, nil)
	modest.Resize(limit / 5)
	var claims []*Claim
	refusals := 0
	for range 5000 {
		name := func() string { return fmt.Sprint(random.IntN(3)) }
		claims = append(claims, pool.Claim(Owner{name(), name(), name()}, Loss(random.IntN(4)), nil))
		recent := claims[max(0, len(claims)-1-random.IntN(30))]
		if random.IntN(4) == 0 {
			recent.Release()
		} else if !recent.Resize(random.Int64N(200)) {
			refusals++
		}
		if used := pool.Used(); used > limit {
			t.Fatalf("%d bytes are in use", used)
		}
	}
	if refusals == 0 || !modest.Resize(1) {
		t.Errorf("%d refusals, or an address within its share lost its claim", refusals)
	}
	for _, claim := range append(claims, modest) {
		if claim.Release(); claim.Resize(1) {
			t.Fatal("a released claim grew")
		}
	}
	if pool.Used() != 0 || len(pool.root.children) != 0 {
		t.Errorf("%d bytes and %d groups remain", pool.Used(), len(pool.root.children))
	}
}
