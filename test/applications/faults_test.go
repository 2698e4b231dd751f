package applications

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/test/applications/bed"
	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

// A fault makes the lists of a kind fail on both sides. Single objects can still be read and written.
type fault struct {
	kind kind
	// cause is part of the API server's error, and summary is how Breakwater puts it to an Application.
	cause, summary string
	start, mend    func()
}

func (s *scene) failingLists(k kind) fault {
	each := func(do func(*bed.Cluster, string)) func() {
		return func() {
			for _, d := range s.sides() {
				do(d.cluster, k.resource.Resource)
			}
		}
	}
	return fault{kind: k, cause: bed.ListFailure, summary: "lists fail with status 500", start: each((*bed.Cluster).FailLists), mend: each((*bed.Cluster).MendLists)}
}

// install installs a CRD until the scene ends, and returns its kind as v1.
func (s *scene) install(crd *harness.CRD) kind {
	cluster := s.direct.cluster.ControlPlane
	harness.Must(s, errors.Join(cluster.InstallCRDs(s.Context(), crd), cluster.WaitServed(s.Context(), crd)))
	s.undo(func(ctx context.Context) error {
		// A CRD stays until its objects have been listed and deleted.
		if err := cluster.EditCRD(ctx, crd.Name, func(crd *harness.CRD) { crd.Spec.Conversion = nil }); err != nil {
			return err
		}
		return harness.Until(ctx, func(ctx context.Context) error {
			if err := cluster.Extensions.ApiextensionsV1().CustomResourceDefinitions().Delete(ctx, crd.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
				return errors.Join(errors.New(crd.Name+" is still there"), err)
			}
			return nil
		})
	})
	return kind{
		name: crd.Spec.Names.Kind, field: "spec", clusterScoped: crd.Spec.Scope == apiextensionsv1.ClusterScoped,
		resource: schema.GroupVersionResource{Group: crd.Spec.Group, Version: "v1", Resource: crd.Spec.Names.Plural},
	}
}

// deadWebhook installs a kind with objects in two stored versions, so that neither can be listed without its conversion
// webhook. Only one object is in the old version, and no Application owns it.
func (s *scene) deadWebhook(name string, scope apiextensionsv1.ResourceScope) fault {
	ctx, cluster := s.Context(), s.direct.cluster.ControlPlane
	webhook := backend.NewWebhook(s, backend.Conversion())
	crd := crdgen.Simple(s.group, name, "v1beta1", "v1")
	crd.Spec.Scope, crd.Spec.Conversion = scope, backend.ConvertWith(webhook.ClientConfig())
	k := s.install(crd)

	old := &unstructured.Unstructured{}
	old.SetGroupVersionKind(k.resource.GroupVersion().WithKind(name))
	old.SetName("old")
	if !k.clusterScoped {
		old.SetNamespace(metav1.NamespaceDefault)
	}
	client := cluster.Dynamic.Resource(k.resource)
	_, err := client.Namespace(old.GetNamespace()).Create(ctx, old, metav1.CreateOptions{})
	harness.Must(s, err)
	harness.Must(s, cluster.EditCRD(ctx, crd.Name, func(crd *harness.CRD) {
		crd.Spec.Versions[0].Storage, crd.Spec.Versions[1].Storage = false, true
	}))

	cause := "conversion webhook for " + s.group
	list := func() error {
		_, err := client.List(ctx, metav1.ListOptions{Limit: 500})
		return err
	}
	start := func() {
		webhook.Stop()
		harness.Eventually(s, "the list to fail", func() error {
			if err := list(); err == nil || !strings.Contains(err.Error(), cause) {
				return errors.Join(fmt.Errorf("no error holds %q", cause), err)
			}
			return nil
		})
	}
	mend := func() {
		harness.Must(s, webhook.Start())
		harness.Eventually(s, "the list to work", list)
	}
	return fault{kind: k, cause: cause, summary: "conversion webhook fails", start: start, mend: mend}
}

// restartUnder starts a fault, and then new controllers, which are asked to refresh every Application. It returns once
// both have failed to load their cluster.
func (s *scene) restartUnder(f fault) {
	s.Helper()
	s.stop()
	s.awaitFailedLists(f, func() {
		f.start()
		s.start()
		for _, app := range s.apps() {
			s.direct.Refresh(s.direct.named(app))
			s.through.Refresh(s.through.named(app))
		}
	})
}

// strike starts a fault under the running controllers. It returns once both have tried to list the kind again.
func (s *scene) strike(f fault) {
	s.Helper()
	s.direct.awaitWatch(f.kind)
	s.through.awaitWatch(f.kind)
	s.awaitFailedLists(f, func() {
		f.start()
		s.direct.cluster.ExpireWatches(f.kind.resource.Resource)
		s.through.cluster.ExpireWatches(f.kind.resource.Resource)
	})
}

// awaitFailedLists proves that a fault has fired on both sides.
func (s *scene) awaitFailedLists(f fault, provoke func()) {
	s.Helper()
	resource := f.kind.resource.Resource
	direct, through := s.direct.cluster.FailedLists(resource), s.through.cluster.FailedLists(resource)
	provoke()
	fired := s.await("a list of "+resource+" to fail on each side", func() error {
		direct, through := s.direct.cluster.FailedLists(resource)-direct, s.through.cluster.FailedLists(resource)-through
		if direct == 0 || through == 0 {
			return fmt.Errorf("%d have failed directly, and %d through Breakwater", direct, through)
		}
		return nil
	})
	if !fired {
		s.FailNow()
	}
}
