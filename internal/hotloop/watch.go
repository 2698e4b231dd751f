package hotloop

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/diagnose"
)

const (
	// shortestWatch can tell a loop from a burst.
	shortestWatch = reportAfter * time.Second
	// A watch that has seen a CRD change goes on until it can tell whether that is
	// churn: while changes come within churnPatience, and at most for longestWatch.
	churnPatience = 6 * time.Second
	longestWatch  = 24 * time.Second
)

// Kind is a kind of object that is watched for loops.
type Kind struct {
	Group, Resource, Name string
}

// ValidatingWebhooks is the kind ValidatingWebhookConfiguration.
func ValidatingWebhooks() Kind {
	return Kind{"admissionregistration.k8s.io", "validatingwebhookconfigurations", "ValidatingWebhookConfiguration"}
}

// MutatingWebhooks is the kind MutatingWebhookConfiguration.
func MutatingWebhooks() Kind {
	return Kind{"admissionregistration.k8s.io", "mutatingwebhookconfigurations", "MutatingWebhookConfiguration"}
}

// CRDs is the kind CustomResourceDefinition.
func CRDs() Kind {
	return Kind{"apiextensions.k8s.io", "customresourcedefinitions", "CustomResourceDefinition"}
}

// APIServices is the kind APIService.
func APIServices() Kind { return Kind{"apiregistration.k8s.io", "apiservices", "APIService"} }

// Watch follows webhook configurations, CRDs and APIServices for a few seconds, and returns
// the loops and the churn that it saw. It downloads only what changes. If some kinds could
// not be watched to the end, it returns what it found and an error that names those kinds.
func Watch(ctx context.Context, config *rest.Config) (diagnose.Observed, error) {
	objects, err := dynamic.NewForConfig(config)
	if err != nil {
		return diagnose.Observed{}, err
	}
	names, err := metadata.NewForConfig(config)
	if err != nil {
		return diagnose.Observed{}, err
	}
	detector, churn := NewDetector(), &Churn{}
	kinds := []Kind{ValidatingWebhooks(), MutatingWebhooks(), CRDs(), APIServices()}
	failures := make([]error, len(kinds))
	var watches sync.WaitGroup
	for i, kind := range kinds {
		watches.Go(func() {
			resource := schema.GroupVersionResource{Group: kind.Group, Version: "v1", Resource: kind.Resource}
			changed := func(object Object) {
				detector.Changed(kind, object)
				if kind == CRDs() {
					churn.Changed(object)
				}
			}
			enough := func(watched time.Duration) bool {
				return watched >= longestWatch || watched >= shortestWatch && !churn.undecided(churnPatience)
			}
			if err := watchChanges(ctx, names.Resource(resource), objects.Resource(resource), enough, changed); err != nil {
				failures[i] = fmt.Errorf("watching %s: %w", kind.Resource, err)
			}
		})
	}
	watches.Wait()
	return diagnose.Observed{Loops: detector.Loops(), Churn: churn.Current()}, errors.Join(failures...)
}

func watchChanges(ctx context.Context, names metadata.ResourceInterface, objects dynamic.ResourceInterface, enough func(watched time.Duration) bool, changed func(Object)) error {
	// A watch with no resourceVersion would begin by sending every object.
	list, err := names.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	events, err := objects.Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	if err != nil {
		return err
	}
	defer events.Stop()
	started, ticks := time.Now(), time.Tick(time.Second)
	for {
		select {
		case <-ticks:
			if enough(time.Since(started)) {
				return nil
			}
		case <-ctx.Done():
			return ctx.Err()
		case event, open := <-events.ResultChan():
			if !open {
				return errors.New("the API server ended the watch early")
			}
			if event.Type == watch.Error {
				return apierrors.FromObject(event.Object)
			}
			if object, ok := event.Object.(Object); ok {
				changed(object)
			}
		}
	}
}
