package applications

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
)

// bystander is the Application that has no object of a kind that fails.
const bystander = "bystander"

// A life is what happens to one Application around a fault. Each step may be nil.
type life struct {
	name string
	// count is how many objects of the failing kind it starts with. With none, it does not exist yet.
	count int
	// before runs while the controllers are down, during under the fault, and after at the moment that it is mended.
	before, during, after func(actor)
}

// An actor is an Application with a ConfigMap, and some objects of one other kind.
type actor struct {
	*scene
	name string
	kind kind
}

func (a actor) object(i int) object { return object{a.kind, fmt.Sprint(a.name, "-", i)} }

// have commits new values for the ConfigMap and for that many objects, and drops the rest.
func (a actor) have(count int) {
	objects := []object{{configMaps, a.name}}
	for i := range count {
		objects = append(objects, a.object(i))
	}
	a.commit(a.name, objects...)
}

func have(count int) func(actor) { return func(a actor) { a.have(count) } }
func drift(a actor)              { a.drift(a.object(0)) }
func remove(a actor)             { a.delete(a.name) }

var (
	created     = life{name: "created", during: have(1)}
	edited      = life{name: "edited", count: 1, during: have(1)}
	drifted     = life{name: "drifted", count: 1, during: drift}
	shrunk      = life{name: "shrunk", count: 2, during: have(1)}
	emptied     = life{name: "emptied", count: 1, during: have(0)}
	deleted     = life{name: "deleted", count: 1, during: remove}
	deletedLate = life{name: "deleted-late", count: 1, after: remove}
	// Git no longer tells Argo CD that this one has an object of the kind.
	abandoned = life{name: "abandoned", count: 1, before: have(0), during: remove}

	everyLife = []life{deleted, created, edited, drifted, shrunk, emptied, deletedLate, abandoned}
	fewLives  = []life{deleted, shrunk}
)

// A play is some lives under one fault.
type play struct {
	*scene
	fault fault
	lives []life
}

// open starts the controllers, and waits until they have deployed the Applications.
func (s *scene) open(f fault, lives ...life) play {
	s.Helper()
	s.commit(bystander, object{configMaps, bystander})
	for _, l := range lives {
		if l.count > 0 {
			actor{s, l.name, f.kind}.have(l.count)
		}
	}
	s.start()
	s.settle()
	s.patience = *patience
	return play{s, f, lives}
}

func (p play) act(step func(life) func(actor)) {
	for _, l := range p.lives {
		if do := step(l); do != nil {
			do(actor{p.scene, l.name, p.fault.kind})
		}
	}
}

func (p play) names() (names []string) {
	for _, l := range p.lives {
		names = append(names, l.name)
	}
	return names
}

// restart has the fault start before the controllers. Directly, that costs every Application.
func (p play) restart() {
	p.Helper()
	p.stop()
	p.act(func(l life) func(actor) { return l.before })
	p.restartUnder(p.fault)
	p.direct.awaitErrors([]string{bystander}, "failed to load initial state of resource "+p.fault.kind.name, p.fault.cause)
}

func (p play) live() { p.act(func(l life) func(actor) { return l.during }) }

// deployBystander proves that Applications go on through Breakwater.
func (p play) deployBystander() {
	p.Helper()
	p.commit(bystander, object{configMaps, bystander})
	p.await("the bystander's commit to be synced through Breakwater", func() error { return p.through.follows(bystander) })
}

// liveWithheld plays the lives while the kind is withheld. Each Application must wait, and say why.
func (p play) liveWithheld(meanwhile func()) {
	p.Helper()
	before := p.through.observe(p.names()...)
	p.restart()
	p.deployBystander()
	// Argo CD reads no object that has left Git. If the last one leaves before any is read, nothing can tell the Application why it waits.
	told := slices.DeleteFunc(p.names(), func(name string) bool { return name == abandoned.name })
	why := []string{"the kind " + p.fault.kind.name, p.fault.summary, "breakwater doctor"}
	if slices.Contains(told, emptied.name) {
		p.through.awaitErrors([]string{emptied.name}, why...)
	}
	p.live()
	p.through.awaitErrors(told, why...)
	meanwhile()
	for _, name := range p.names() {
		p.through.nudge(name)
	}
	p.deployBystander()

	for name, now := range p.through.observe(p.names()...) {
		if slices.Contains(told, name) && (now.Sync != "Unknown" || len(now.Conditions) == 0) {
			p.Errorf("%s does not wait with an error while %s is withheld: %+v", name, p.fault.kind.name, now)
		}
		if diff := cmp.Diff(before[name].Objects, now.Objects); diff != "" && name != drifted.name {
			p.Errorf("the objects of %s changed while %s was withheld:\n%s", name, p.fault.kind.name, diff)
		}
	}
}

// liveWithoutCluster plays the lives where Argo CD could not be made to catch up, so that nothing may be withheld.
func (p play) liveWithoutCluster() {
	p.Helper()
	p.restart()
	p.live()
	// Breakwater would withhold the kind from the second load.
	p.await("a second load to fail through Breakwater", func() error {
		p.through.nudge(bystander)
		if failed := p.through.failedLoads(); failed < 2 {
			return fmt.Errorf("%d have failed", failed)
		}
		return nil
	})
	p.through.awaitErrors([]string{bystander}, p.fault.cause)
}

// failedLoads returns how many of the controller's loads of a cluster have failed.
func (d *side) failedLoads() int {
	return strings.Count(d.Controller.Log(), "Failed to sync cluster\"")
}

// close mends the fault and compares the sides. Then every Application that is left is deleted.
func (p play) close(withheld bool) {
	p.Helper()
	p.fault.mend()
	p.act(func(l life) func(actor) { return l.after })
	if withheld {
		p.through.awaitWatch(p.fault.kind)
	}
	p.settle()
	p.deleteAll()
}

func (s *scene) deleteAll() {
	s.Helper()
	for app := range s.git {
		s.delete(app)
	}
	s.settle()
}
