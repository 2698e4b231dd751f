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

// MinWindow is the shortest watch that can tell a loop from a burst.
const MinWindow = reportAfter * time.Second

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

// Watch follows webhook configurations, CRDs and APIServices for window, or for
// [MinWindow] if that is longer, and returns the loops that it saw. It downloads
// only what changes. If some kinds could not be watched to the end, it returns
// the loops that it found together with an error that names those kinds.
func Watch(ctx context.Context, config *rest.Config, window time.Duration) ([]diagnose.WriteLoop, error) {
	objects, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	names, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	detector := NewDetector()
	kinds := []Kind{ValidatingWebhooks(), MutatingWebhooks(), CRDs(), APIServices()}
	failures := make([]error, len(kinds))
	var watches sync.WaitGroup
	for i, kind := range kinds {
		watches.Go(func() {
			resource := schema.GroupVersionResource{Group: kind.Group, Version: "v1", Resource: kind.Resource}
			changed := func(object Object) { detector.Changed(kind, object) }
			if err := watchChanges(ctx, names.Resource(resource), objects.Resource(resource), max(window, MinWindow), changed); err != nil {
				failures[i] = fmt.Errorf("watching %s: %w", kind.Resource, err)
			}
		})
	}
	watches.Wait()
	return detector.Loops(), errors.Join(failures...)
}

func watchChanges(ctx context.Context, names metadata.ResourceInterface, objects dynamic.ResourceInterface, window time.Duration, changed func(Object)) error {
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
	end := time.After(window)
	for {
		select {
		case <-end:
			return nil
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
