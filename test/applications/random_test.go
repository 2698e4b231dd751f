package applications

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"breakwater.dev/breakwater/test/applications/bed"
)

var (
	seed   = flag.Uint64("seed", 1, "the seed of the random run")
	rounds = flag.Int("rounds", 2, "how many faults the random run has")
)

func TestPromise8UnderRandomFaults(t *testing.T) {
	t.Parallel()
	t.Logf("repeat this with -seed=%d -rounds=%d", *seed, *rounds)
	s := newScene(t, bed.New(t), setting{FrontOptions: bed.FrontOptions{Fleet: true, Replicas: 2}})
	r := &randomRun{scene: s, Rand: rand.New(rand.NewPCG(*seed, 0))}
	r.faults = []fault{s.failingLists(secrets), s.deadWebhook("Widget", apiextensionsv1.NamespaceScoped)}
	for range 3 {
		r.create()
	}
	p := s.open(r.faults[0])
	for round := range *rounds {
		p.fault = r.faults[r.IntN(len(r.faults))]
		r.untouched = nil
		// The first round always has a kind withheld.
		switch timing := r.IntN(3); {
		case round == 0 || timing == 0:
			t.Logf("round %d: %s is withheld", round, p.fault.kind.name)
			p.restart()
			p.deployBystander()
		case timing == 1:
			t.Logf("round %d: Argo CD has just failed to load %s", round, p.fault.kind.name)
			s.restartUnder(p.fault)
		default:
			t.Logf("round %d: %s fails under a running Argo CD", round, p.fault.kind.name)
			s.strike(p.fault)
			r.untouched = maps.Clone(s.git)
		}
		r.steps(6)
		t.Log("mend")
		p.fault.mend()
		r.steps(2)
		s.settle()
	}
	s.deleteAll()
}

type randomRun struct {
	*scene
	*rand.Rand
	faults []fault
	made   int
	// untouched, if set, holds the only Applications that may be deleted. With a stale cache, Argo CD does not know
	// the objects that it has made since, and would orphan them directly too.
	untouched map[string]map[object]string
}

func (r *randomRun) steps(count int) {
	for range count {
		apps := slices.DeleteFunc(slices.Sorted(maps.Keys(r.git)), func(app string) bool { return app == bystander })
		app := apps[r.IntN(len(apps))]
		switch step := r.IntN(10); {
		case step < 2 && len(apps) > 1 && (r.untouched == nil || r.untouched[app] != nil):
			r.Log("delete", app)
			r.delete(app)
		case step < 4:
			r.create()
		case step < 7:
			r.change(app)
		case step < 9:
			objects := slices.SortedFunc(maps.Keys(r.git[app]), func(a, b object) int { return strings.Compare(a.String(), b.String()) })
			o := objects[r.IntN(len(objects))]
			r.Log("drift", o)
			r.drift(o)
		default:
			replica := r.IntN(len(r.front.Replicas))
			r.Log("replace replica", replica)
			r.front.Replace(replica)
		}
		time.Sleep(time.Duration(r.IntN(2000)) * time.Millisecond)
		for _, app := range r.apps() {
			r.direct.nudge(app)
			r.through.nudge(app)
		}
	}
}

func (r *randomRun) create() {
	r.made++
	r.change(fmt.Sprint("app", r.made))
}

// change commits a ConfigMap, and up to two objects of each kind that may fail.
func (r *randomRun) change(app string) {
	objects := []object{{configMaps, app}}
	for _, f := range r.faults {
		for i := range r.IntN(3) {
			objects = append(objects, actor{r.scene, app, f.kind}.object(i))
		}
	}
	r.Log("commit", app, objects)
	r.commit(app, objects...)
	delete(r.untouched, app)
}
