package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/test/node/tally"
)

// traffic keeps one cluster busy. It has client-go's retries and none of its own.
type traffic struct {
	cluster    argocd.Cluster
	stop       context.CancelFunc
	raw        rest.Interface
	configMaps dynamic.ResourceInterface
	watching   bool

	mu    sync.Mutex
	tally tally.Traffic
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func startTraffic(ctx context.Context, cluster argocd.Cluster, config *rest.Config) (*traffic, error) {
	t := &traffic{cluster: cluster}
	config = dynamic.ConfigFor(config)
	config.QPS, config.UserAgent = -1, "argocd-application-controller/stand-in"
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			if err == nil {
				t.record(func(t *tally.Traffic) { t.ServedBy = response.TLS.PeerCertificates[0].Subject.CommonName })
			}
			return response, err
		})
	})
	raw, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, err
	}
	t.raw, t.configMaps = raw, dynamic.New(raw).Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(namespace)
	ctx, t.stop = context.WithCancel(ctx)
	go wait.UntilWithContext(ctx, t.countRound, 500*time.Millisecond)
	return t, nil
}

func (t *traffic) record(change func(*tally.Traffic)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.tally)
}

func (t *traffic) countRound(ctx context.Context) {
	number := time.Now().UnixMilli()
	if err := t.round(ctx, number); err != nil {
		log.Printf("%s: %v", t.cluster.Name, err)
		t.record(func(t *tally.Traffic) { t.Failures, t.LastFailure = t.Failures+1, err.Error() })
		return
	}
	t.record(func(t *tally.Traffic) { t.Rounds, t.Written = t.Rounds+1, number })
}

func (t *traffic) round(lifetime context.Context, number int64) error {
	ctx, cancel := context.WithTimeout(lifetime, time.Minute)
	defer cancel()
	if _, err := t.raw.Get().AbsPath("/apis/apps/v1").DoRaw(ctx); err != nil {
		return fmt.Errorf("discovery: %w", err)
	}
	name := "traffic-" + t.cluster.Name
	selector := "metadata.name=" + name
	list, err := t.configMaps.List(ctx, metav1.ListOptions{FieldSelector: selector})
	if err != nil {
		return fmt.Errorf("list: %w", err)
	}
	if !t.watching {
		if err := t.watch(lifetime, selector, list.GetResourceVersion()); err != nil {
			return err
		}
		t.watching = true
	}
	body := fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q},"data":{"number":"%d"}}`, name, number)
	if _, err := t.configMaps.Patch(ctx, name, types.ApplyPatchType, body, metav1.PatchOptions{FieldManager: "agent"}); err != nil {
		return fmt.Errorf("write: %w", err)
	}
	return nil
}

// watch resumes after each break and never lists again, as Argo CD's watches do.
func (t *traffic) watch(ctx context.Context, selector, from string) error {
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, from, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = selector
			return t.configMaps.Watch(ctx, options)
		},
	})
	if err != nil {
		return err
	}
	go func() {
		for event := range watcher.ResultChan() {
			if object, ok := event.Object.(*unstructured.Unstructured); ok {
				text, _, _ := unstructured.NestedString(object.Object, "data", "number")
				if number, err := strconv.ParseInt(text, 10, 64); err == nil {
					t.record(func(t *tally.Traffic) { t.Watched = number })
				}
			}
		}
	}()
	return nil
}
