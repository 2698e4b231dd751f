package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/argoproj/gitops-engine/pkg/cache"
	"github.com/argoproj/gitops-engine/pkg/utils/kube"
	"github.com/argoproj/gitops-engine/pkg/utils/tracing"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/kubectl/pkg/util/openapi"
)

// maxLoads bounds the clusters that load at once. Argo CD gives a document 32 s, and two cores that it shares with
// all the servers cannot do the work of many more in that time.
const maxLoads = 150

// fleetTally is what has become of a fleet so far.
type fleetTally struct {
	Loaded, FailedLoads, LeanSchemas int
	// FailedRequests got no answer, or a status of 429 or more. CutReplies ended before their end.
	FailedRequests, CutReplies int
	Writes, FailedWrites       int
	FirstError                 string
}

type fleetRun struct {
	mu     sync.Mutex
	tally  fleetTally
	loaded []kubernetes.Interface
}

func (f *fleetRun) count(counter *int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if *counter++; err != nil && f.tally.FirstError == "" {
		f.tally.FirstError = err.Error()
	}
}

// runFleet loads all servers, as Argo CD's controller does when it starts, and keeps their
// caches. It writes to the loaded ones in turn, and prints its tally five times a second until it is killed.
func runFleet(base *rest.Config, servers []string) error {
	f, loading := &fleetRun{}, make(chan struct{}, maxLoads)
	for _, server := range servers {
		config, err := f.configFor(base, server)
		if err != nil {
			return err
		}
		go func() {
			loading <- struct{}{}
			f.load(config)
			<-loading
		}()
	}
	for turn := 0; ; turn++ {
		time.Sleep(200 * time.Millisecond)
		f.mu.Lock()
		tally := f.tally
		if len(f.loaded) > 0 {
			go f.write(f.loaded[turn%len(f.loaded)])
		}
		f.mu.Unlock()
		if err := json.NewEncoder(os.Stdout).Encode(tally); err != nil {
			return err
		}
	}
}

// configFor has the transport, limits and rates that Argo CD 3.5 gives each cluster by default.
func (f *fleetRun) configFor(base *rest.Config, server string) (*rest.Config, error) {
	trust, err := rest.TLSConfigFor(base)
	if err != nil {
		return nil, err
	}
	transport, err := rest.HTTPWrappersForConfig(base, utilnet.SetTransportDefaults(&http.Transport{
		Proxy: base.Proxy, TLSClientConfig: trust, DialContext: (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: 5 * time.Minute, MaxIdleConnsPerHost: 500, MaxConnsPerHost: 500,
	}))
	counted := roundTripper(func(r *http.Request) (*http.Response, error) {
		response, err := transport.RoundTrip(r)
		switch {
		case r.Context().Err() != nil:
		case err != nil:
			f.count(&f.tally.FailedRequests, err)
		case response.StatusCode >= http.StatusTooManyRequests:
			f.count(&f.tally.FailedRequests, fmt.Errorf("%s %s: %s", r.Method, r.URL.Path, response.Status))
		default:
			response.Body = countedBody{response.Body, r.Context(), f}
		}
		return response, err
	})
	return &rest.Config{Host: server, Transport: counted, QPS: 50, Burst: 100, UserAgent: base.UserAgent, WarningHandler: base.WarningHandler}, err
}

type countedBody struct {
	io.ReadCloser
	ctx context.Context
	run *fleetRun
}

func (b countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && b.ctx.Err() == nil && err.Error() != "http2: response body closed" {
		b.run.count(&b.run.tally.CutReplies, err)
	}
	return n, err
}

func (f *fleetRun) load(config *rest.Config) {
	kubectl := schemaDropper{&kube.KubectlCmd{Log: klog.Background(), Tracer: tracing.NopTracer{}}, f}
	cluster := cache.NewClusterCache(config, cache.SetKubectl(kubectl), cache.SetLogr(klog.Logger{}), cache.SetClusterSyncRetryTimeout(0))
	for err := cluster.EnsureSynced(); err != nil; err = cluster.EnsureSynced() {
		f.count(&f.tally.FailedLoads, err)
		time.Sleep(10 * time.Second)
	}
	client := kubernetes.NewForConfigOrDie(config)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tally.Loaded, f.loaded = f.tally.Loaded+1, append(f.loaded, client)
}

func (f *fleetRun) write(client kubernetes.Interface) {
	_, err := client.CoreV1().ConfigMaps("default").Patch(context.Background(), "written", types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
	if f.count(&f.tally.Writes, nil); err != nil {
		f.count(&f.tally.FailedWrites, err)
	}
}

// schemaDropper fetches the schema and does not parse it. Hundreds of parsed ones would not fit a small machine.
type schemaDropper struct {
	kube.Kubectl
	run *fleetRun
}

func (s schemaDropper) LoadOpenAPISchema(config *rest.Config) (openapi.Resources, *managedfields.GvkParser, error) {
	document, err := discovery.NewDiscoveryClientForConfigOrDie(config).RESTClient().Get().AbsPath("/openapi/v2").
		SetHeader("Accept", "application/com.github.proto-openapi.spec.v2@v1.0+protobuf").Do(context.Background()).Raw()
	if err == nil && !bytes.Contains(document, []byte("Standard object's metadata")) {
		s.run.count(&s.run.tally.LeanSchemas, nil)
	}
	return nil, nil, err
}
