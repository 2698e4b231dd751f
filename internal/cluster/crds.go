package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/delay"
)

// CRD is a CustomResourceDefinition.
type CRD = apiextensionsv1.CustomResourceDefinition

var crdResource = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")

// CRDEvent is a CRD that was added, changed or deleted. Handlers must not change it.
type CRDEvent struct {
	// Whole has the schemas, and is nil for a deletion. A handler that keeps it keeps megabytes.
	Whole *CRD
	// Summary has no schemas and no managed fields.
	Summary *CRD
}

// CRDs follows the CustomResourceDefinitions and keeps only their summaries.
//
// An informer would hold every schema while it lists, and fetch them all again
// after each outage. This lists metadata, and gets only the CRDs that moved.
type CRDs struct {
	client   apiextensions.CustomResourceDefinitionInterface
	metadata metadata.ResourceInterface
	download func(context.Context, Request) (Response, error)
	handlers []func(CRDEvent)
	// relists carries the channels of those who wait for a new list.
	relists chan chan error
	// position is the resource version of the last list or event. Only run uses it.
	position string

	mu        sync.RWMutex
	summaries map[string]*CRD
}

func newCRDs(client apiextensions.CustomResourceDefinitionInterface, metadataClient metadata.Interface, download func(context.Context, Request) (Response, error)) *CRDs {
	return &CRDs{
		client: client, metadata: metadataClient.Resource(crdResource), download: download,
		relists: make(chan chan error), summaries: map[string]*CRD{},
	}
}

// OnEvent adds a handler, before the cluster runs. Events for one CRD come in
// order; those for different CRDs may come at once.
func (c *CRDs) OnEvent(handler func(CRDEvent)) { c.handlers = append(c.handlers, handler) }

func (c *CRDs) store(summary *CRD) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.summaries[summary.Name] = summary
}

// List returns the summaries, which the caller must not change.
func (c *CRDs) List() []*CRD {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.summaries))
}

// Get returns one summary, or nil.
func (c *CRDs) Get(name string) *CRD {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.summaries[name]
}

// RelistCRDs returns once the handlers have seen every change that discovery showed before the call.
func (c *Cluster) RelistCRDs(ctx context.Context) error {
	done := make(chan error, 1)
	select {
	case c.CRDs.relists <- done:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// run calls listed with the outcome of each list. It returns an error only if a handler panics.
func (c *CRDs) run(ctx context.Context, listed func(error)) error {
	fresh := delay.Backoff(100*time.Millisecond, 5*time.Second)
	backoff := fresh
	// Rights are granted rarely, and an account without them should cost its cluster next to nothing.
	whileForbidden := delay.Backoff(250*time.Millisecond, 2*time.Minute)
	logging := rate.Sometimes{Interval: time.Minute} // A fleet may have many clusters that are down.
	var asker chan error
	for ctx.Err() == nil {
		started := time.Now()
		version, err := c.list(ctx)
		if errors.Is(err, errPanic) {
			return err
		}
		if asker != nil {
			asker <- err
			asker = nil
		}
		if listed(err); err == nil {
			if asker, err = c.watch(ctx, version); asker != nil {
				continue
			}
		}
		if time.Since(started) > time.Minute {
			backoff = fresh
		}
		pause := backoff.Step()
		if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
			pause += time.Duration(seconds) * time.Second
		}
		if apierrors.IsForbidden(err) && c.position == "" {
			pause = whileForbidden.Step()
		} else if err != nil && ctx.Err() == nil && !apierrors.IsResourceExpired(err) {
			logging.Do(func() {
				klog.FromContext(ctx).Error(err, "Cannot follow CRDs", "retryIn", pause.Round(time.Millisecond))
			})
		}
		select {
		case asker = <-c.relists:
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	return nil
}

// list brings the summaries up to date and returns the resource version to watch from.
func (c *CRDs) list(ctx context.Context) (string, error) {
	list, err := c.listMetadata(ctx)
	if err != nil {
		return "", err
	}

	gone := map[string]bool{}
	for _, summary := range c.List() {
		gone[summary.Name] = true
	}
	for i := range list.Items {
		delete(gone, list.Items[i].Name)
	}
	for name := range gone {
		c.remove(name)
	}
	const atOnce = 4
	if moved := len(c.moved(list)); moved > atOnce && moved > len(list.Items)/4 {
		// What this leaves out is fetched one by one.
		if err := c.fetchAll(ctx, list.ResourceVersion); errors.Is(err, errPanic) {
			return "", err
		} else if err != nil {
			klog.FromContext(ctx).V(1).Info("Cannot read all CRDs at once", "cause", err)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, item := range c.moved(list) {
		group.Go(func() error { return c.fetch(ctx, item.Name, item.ResourceVersion) })
	}
	return list.ResourceVersion, group.Wait()
}

// moved returns the CRDs of a list whose summaries are missing or out of date.
func (c *CRDs) moved(list *metav1.PartialObjectMetadataList) []metav1.PartialObjectMetadata {
	return slices.DeleteFunc(slices.Clone(list.Items), func(item metav1.PartialObjectMetadata) bool { return c.holds(&item.ObjectMeta) })
}

func (c *CRDs) holds(crd *metav1.ObjectMeta) bool {
	known := c.Get(crd.Name)
	return known != nil && known.UID == crd.UID && known.ResourceVersion == crd.ResourceVersion
}

// listMetadata asks the API server's watch cache, which feeds its discovery too. Going
// to etcd makes it decode every schema, which takes many seconds on a large cluster.
func (c *CRDs) listMetadata(ctx context.Context) (*metav1.PartialObjectMetadataList, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	list, err := c.metadata.List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err == nil && isOlder(list.ResourceVersion, c.position) {
		// Another API server's cache has answered, and it lags.
		list, err = c.metadata.List(ctx, metav1.ListOptions{})
	}
	if err == nil {
		c.position = list.ResourceVersion
	}
	return list, err
}

func isOlder(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err == nil && order < 0
}

// fetch gets a CRD from the watch cache, at the given version or later.
func (c *CRDs) fetch(ctx context.Context, name, version string) (err error) {
	defer RecoverAs(&err)
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	crd, err := c.client.Get(ctx, name, metav1.GetOptions{ResourceVersion: version})
	switch {
	case apierrors.IsNotFound(err):
		c.remove(name)
	case err != nil:
		return err
	default:
		c.put(crd)
	}
	return nil
}

// watch applies events until the watch ends or someone asks for a list.
func (c *CRDs) watch(ctx context.Context, version string) (asker chan error, err error) {
	// The server ends it at a random time, which bounds the harm of a watch that has silently stopped.
	watcher, err := c.client.Watch(ctx, metav1.ListOptions{ResourceVersion: version})
	if err != nil {
		return nil, err
	}
	defer watcher.Stop()
	for {
		select {
		case asker := <-c.relists:
			return asker, nil
		case event, open := <-watcher.ResultChan():
			if !open {
				return nil, nil
			}
			crd, ok := event.Object.(*CRD)
			if !ok {
				return nil, apierrors.FromObject(event.Object)
			}
			switch c.position = crd.ResourceVersion; {
			case c.alreadySeen(crd):
			case event.Type == watch.Deleted:
				c.remove(crd.Name)
			default:
				c.put(crd)
			}
		}
	}
}

// FetchCRD gets a whole CRD from the API server.
func (c *Cluster) FetchCRD(ctx context.Context, name string) (*CRD, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	return c.CRDs.client.Get(ctx, name, metav1.GetOptions{})
}

// alreadySeen spots an event that a fetch during the list has overtaken.
func (c *CRDs) alreadySeen(crd *CRD) bool {
	known := c.Get(crd.Name)
	return known != nil && (crd.ResourceVersion == known.ResourceVersion || isOlder(crd.ResourceVersion, known.ResourceVersion))
}

func (c *CRDs) put(crd *CRD) {
	summary := summarize(crd)
	c.store(summary)
	c.notify(CRDEvent{Whole: crd, Summary: summary})
}

func (c *CRDs) remove(name string) {
	c.mu.Lock()
	summary := c.summaries[name]
	delete(c.summaries, name)
	c.mu.Unlock()
	if summary != nil {
		c.notify(CRDEvent{Summary: summary})
	}
}

func (c *CRDs) notify(event CRDEvent) {
	for _, handler := range c.handlers {
		handler(event)
	}
}
