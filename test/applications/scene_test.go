package applications

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"breakwater.dev/breakwater/test/applications/bed"
	"breakwater.dev/breakwater/test/harness"
)

var patience = flag.Duration("patience", harness.Patience, "how long a scene waits for Argo CD, once it has deployed the Applications")

func TestMain(m *testing.M) { bed.Main(m) }

// A scene is two Argo CDs, and the one history that both are given.
type scene struct {
	*testing.T
	direct, through *side
	front           *bed.Front
	// group is an API group that no other scene uses.
	group    string
	patience time.Duration

	// git holds the objects of each Application that should exist, with their values.
	git map[string]map[object]string
	// owners holds every object that was ever committed.
	owners  map[object]string
	deleted []string
	values  int
}

// setting says how a scene's Argo CDs reach their clusters. With the zero value, Breakwater fronts Argo CD's own.
type setting struct {
	bed.FrontOptions
	// remote is the control plane of a fleet's cluster, and defaults to the hub.
	remote *harness.Cluster
	// limited keeps Argo CD to the namespace that it deploys to.
	limited bool
}

var scenes atomic.Int64

func newScene(t *testing.T, b *bed.Bed, how setting) *scene {
	name := fmt.Sprint("s", scenes.Add(1))
	s := &scene{T: t, group: name + ".example.com", patience: harness.Patience, git: map[string]map[object]string{}, owners: map[object]string{}}
	if how.remote == nil {
		how.remote = b.Hub
	}
	newSide := func(way string, remote bool) *side {
		d := &side{scene: s, ArgoCD: b.NewArgoCD(t, "argocd-"+name+"-"+way), way: way, destination: name + "-" + way}
		harness.Must(t, how.remote.EnsureNamespace(t.Context(), d.destination))
		switch {
		case how.limited:
			d.cluster = d.NewCluster(way, how.remote, d.destination)
		case remote:
			d.cluster = d.NewCluster(way, how.remote)
		default:
			d.cluster = d.Own
		}
		return d
	}
	// To Breakwater, any Application of the hub that deploys to in-cluster is one that it fronts.
	s.direct, s.through = newSide("direct", true), newSide("through", how.Fleet)
	s.front = s.through.NewFront(how.FrontOptions)
	s.through.Route(s.through.cluster, s.front)
	return s
}

func (s *scene) sides() []*side { return []*side{s.direct, s.through} }

func (s *scene) start() {
	for _, d := range s.sides() {
		d.Start()
	}
}

func (s *scene) stop() {
	for _, d := range s.sides() {
		d.Stop()
	}
}

// newValue is also valid base64, which a Secret needs.
func (s *scene) newValue() string {
	s.values++
	return fmt.Sprintf("v%03d", s.values)
}

// commit leaves an Application with just these objects, each with a new value. It creates the Application if need be.
func (s *scene) commit(app string, objects ...object) {
	_, exists := s.git[app]
	s.git[app] = map[object]string{}
	for _, o := range objects {
		s.git[app][o], s.owners[o] = s.newValue(), app
	}
	for _, d := range s.sides() {
		d.Commit(map[string]string{d.named(app): d.render(s.git[app])})
		if !exists {
			d.Create(bed.App{Name: d.named(app), Cluster: d.cluster, Namespace: d.destination})
		}
		// As Git's webhook would.
		d.Refresh(d.named(app))
	}
}

// drift changes an object behind Argo CD's back.
func (s *scene) drift(o object) {
	value := s.newValue()
	for _, d := range s.sides() {
		d.overwrite(o, value)
	}
}

// delete deletes an Application. If that is refused, it is tried again during every wait, as an ApplicationSet would.
func (s *scene) delete(app string) {
	delete(s.git, app)
	s.deleted = append(s.deleted, app)
	for _, d := range s.sides() {
		d.tryDelete(app)
	}
}

func (s *scene) apps() []string {
	return slices.Concat(slices.Sorted(maps.Keys(s.git)), s.deleted)
}

// await fails the test, which goes on, unless check passes in time.
func (s *scene) await(what string, check func() error) bool {
	s.Helper()
	started := time.Now()
	for {
		checked := time.Now()
		err := check()
		switch {
		case err == nil:
			s.Logf("%5.1f s for %s", time.Since(started).Seconds(), what)
			return true
		case time.Since(started) > s.patience:
			s.Errorf("gave up waiting for %s:\n%v", what, err)
			return false
		}
		time.Sleep(max(500*time.Millisecond, 2*time.Since(checked)))
	}
}

// settle waits until both sides have what Git says, and ends the test unless they are then alike.
func (s *scene) settle() {
	s.Helper()
	settled := s.await("both sides to settle", func() error {
		apps := s.apps()
		if err := errors.Join(s.direct.follows(apps...), s.through.follows(apps...)); err != nil {
			return err
		}
		if diff := cmp.Diff(s.direct.observe(apps...), s.through.observe(apps...)); diff != "" {
			return fmt.Errorf("they differ (-direct +through):\n%s", diff)
		}
		return nil
	})
	if !settled {
		s.FailNow()
	}
}

// awaitErrors waits until Applications each show a condition with all the texts.
func (d *side) awaitErrors(apps []string, texts ...string) {
	d.scene.Helper()
	d.scene.await(fmt.Sprintf("%s %v to show %q", d.way, apps, texts), func() (err error) {
		for _, name := range apps {
			app, _ := d.Get(d.named(name))
			shown := fmt.Sprint(app.Status.Conditions)
			if slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(shown, text) }) {
				d.nudge(name)
				err = errors.Join(err, fmt.Errorf("%s is %q with the conditions %s", name, app.Status.Sync.Status, shown))
			}
		}
		return err
	})
}

// awaitWatch waits until Argo CD watches a kind. It asks for no refresh, so Argo CD has no help.
func (d *side) awaitWatch(k kind) {
	d.scene.Helper()
	d.scene.await(d.way+" Argo CD to watch "+k.resource.Resource, func() error {
		if !d.cluster.Watching(k.resource.Resource) {
			return errors.New("it does not")
		}
		return nil
	})
}

// undo runs when the scene ends.
func (s *scene) undo(repair harness.Repair) {
	s.Cleanup(func() { harness.Must(s, repair(context.WithoutCancel(s.Context()))) })
}
