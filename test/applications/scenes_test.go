package applications

import (
	"errors"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/test/applications/bed"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// The scenes of one test come one after another. Any CRD event makes every Argo CD on the control plane rediscover,
// which would hide that Breakwater had left one blind.

func TestPromise8InArgoCDsOwnCluster(t *testing.T) {
	t.Parallel()
	b := bed.New(t)
	t.Run("a conversion webhook is dead when Argo CD starts", func(t *testing.T) {
		s := newScene(t, b, setting{})
		p := s.open(s.deadWebhook("Widget", apiextensionsv1.NamespaceScoped), everyLife...)
		p.liveWithheld(func() {})
		p.close(true)
	})
	t.Run("a conversion webhook dies under a running Argo CD", func(t *testing.T) { webhookDies(newScene(t, b, setting{})) })
	t.Run("the list of CRDs fails when Argo CD starts", func(t *testing.T) { crdsFail(newScene(t, b, setting{})) })
}

func TestPromise8InAFleet(t *testing.T) {
	t.Parallel()
	b := bed.New(t)
	fleet := bed.FrontOptions{Fleet: true}
	t.Run("the list of Secrets fails when Argo CD starts", func(t *testing.T) { secretsFail(newScene(t, b, setting{FrontOptions: fleet})) })
	t.Run("two replicas are replaced while a kind is withheld", func(t *testing.T) {
		s := newScene(t, b, setting{FrontOptions: bed.FrontOptions{Fleet: true, Replicas: 2}})
		p := s.open(s.failingLists(secrets), deleted, shrunk, emptied, deletedLate)
		p.liveWithheld(func() {
			s.front.Replace(0)
			s.front.Replace(1)
		})
		p.close(true)
	})
	t.Run("Argo CD is limited to namespaces", func(t *testing.T) {
		s := newScene(t, b, setting{FrontOptions: fleet, limited: true})
		p := s.open(s.failingLists(secrets), fewLives...)
		p.liveWithoutCluster()
		p.close(false)
	})
	t.Run("a cluster has no CRD", func(t *testing.T) {
		s := newScene(t, b, setting{FrontOptions: fleet, remote: harness.NewCluster(t, harness.ClusterOptions{})})
		p := s.open(s.failingLists(secrets), fewLives...)
		p.liveWithoutCluster()
		p.close(false)
	})
}

// Nothing happens to the Application until the fault has passed.
func secretsFail(s *scene) {
	p := s.open(s.failingLists(secrets), life{name: "later", count: 2})
	p.liveWithheld(func() {})
	p.fault.mend()
	s.through.awaitWatch(secrets)
	s.settle()

	later := actor{s, "later", secrets}
	drift(later)
	s.settle()
	later.have(1)
	s.settle()
	s.deleteAll()
}

// Only a watch of CRDs tells Argo CD of a new kind, and it prunes only the kinds that it watches.
func crdsFail(s *scene) {
	crds := kind{name: "CustomResourceDefinition", resource: schema.GroupVersionResource{Resource: "customresourcedefinitions"}}
	p := s.open(s.failingLists(crds))
	p.liveWithoutCluster()
	p.fault.mend()
	s.settle()

	fresh := actor{s, "fresh", s.install(crdgen.Simple(s.group, "Newcomer"))}
	s.direct.awaitWatch(fresh.kind)
	s.through.awaitWatch(fresh.kind)
	fresh.have(2)
	s.settle()
	fresh.have(1)
	s.settle()
	s.deleteAll()
}

// strictProject allows one cluster-scoped kind. Argo CD takes a kind whose scope it has lost for another.
const strictProject = `
apiVersion: argoproj.io/v1alpha1
kind: AppProject
metadata: {name: default, namespace: %s}
spec:
  sourceRepos: ["*"]
  destinations: [{server: "*", namespace: "*"}]
  clusterResourceWhitelist: [{group: "*", kind: Gadget}]
`

// A running controller has the kinds in its cache, and must keep them when a new CRD makes it rediscover.
func webhookDies(s *scene) {
	widgets, gadgets := s.deadWebhook("Widget", apiextensionsv1.NamespaceScoped), s.deadWebhook("Gadget", apiextensionsv1.ClusterScoped)
	for _, d := range s.sides() {
		d.Apply(s.T, fmt.Sprintf(strictProject, d.Namespace))
	}
	wide := actor{s, "wide", gadgets.kind}
	wide.have(1)
	p := s.open(widgets, deleted, created, drifted, shrunk, emptied)
	s.strike(widgets)
	s.strike(gadgets)
	// Time for several retries, in which Breakwater might decide to withhold.
	for range 3 {
		s.awaitFailedLists(gadgets, func() {})
	}

	gadget := s.through.live(wide.object(0))
	unrelated := s.install(crdgen.Simple("other."+s.group, "Novelty"))
	for _, d := range s.sides() {
		d.awaitWatch(unrelated)
		for _, app := range []string{wide.name, drifted.name} {
			d.Await(d.named(app), func(app bed.Application) error {
				if app.Refreshing() {
					return errors.New("it has not been compared")
				}
				return nil
			})
		}
	}
	if diff := cmp.Diff(s.direct.observe(s.apps()...), s.through.observe(s.apps()...)); diff != "" {
		s.Errorf("after the new CRD (-direct +through):\n%s", diff)
	}

	p.live()
	p.deployBystander()
	gadgets.mend()
	widgets.mend()
	s.settle()
	if now := s.through.live(wide.object(0)); now.GetUID() != gadget.GetUID() {
		s.Error("the Gadget was pruned, and made again")
	}
	s.deleteAll()
}
