package adopt_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"breakwater.dev/breakwater/test/harness"
)

type replica struct {
	*harness.Breakwater
	proxy *harness.Port
}

// service stands in for kube-proxy: new connections go to one replica, and open ones stay where they are.
type service struct {
	net.Listener
	endpoint atomic.Pointer[replica]
}

func newService(t *testing.T, first *replica) *service {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	s := &service{Listener: listener}
	s.endpoint.Store(first)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				harness.Splice(conn, s.endpoint.Load().proxy.Address())
			}()
		}
	}()
	return s
}

// traffic is what agents do while the replicas come and go.
type traffic struct {
	written, seen, watches, syncs atomic.Int64
	stopping                      atomic.Bool
}

const rolloutNamespace = "rollout"

func TestRolloutAndRenewalLoseNothing(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	harness.Must(t, c.EnsureNamespace(t.Context(), rolloutNamespace))
	var replicas [2]*replica
	for i := range replicas {
		proxy := harness.NewPort(t)
		replicas[i] = &replica{proxy: proxy, Breakwater: harness.NewBreakwater(t, c.Cluster, harness.BreakwaterOptions{Flags: []string{
			"--ca-secret=breakwater/breakwater-ca", "--tls-cert-lifetime=40s", "--shutdown-delay-duration=2s", "--proxy-port=" + proxy.String(),
		}})}
	}
	secret, err := c.Client.CoreV1().Secrets("breakwater").Get(t.Context(), "breakwater-ca", metav1.GetOptions{})
	harness.Must(t, err)
	ca, balancer := secret.Data["ca.crt"], newService(t, replicas[0])
	config := through(c.Config(c.Admin), balancer.Addr().String(), ca)

	var load traffic
	agents, ctx := errgroup.WithContext(t.Context())
	start, err := c.Client.CoreV1().ConfigMaps(rolloutNamespace).List(ctx, metav1.ListOptions{})
	harness.Must(t, err)
	agents.Go(func() error { return load.watch(ctx, config, start.ResourceVersion) })
	agents.Go(func() error { return load.write(ctx, config) })
	agents.Go(func() error { return load.sync(ctx, config) })
	progress := func(step string) {
		t.Helper()
		syncs, seen := load.syncs.Load(), load.seen.Load()
		err := harness.Until(ctx, func(context.Context) error {
			if load.syncs.Load() == syncs || load.seen.Load() == seen {
				return errors.New("no sync or no event")
			}
			return nil
		})
		if err != nil {
			t.Fatalf("%s: %v", step, errors.Join(err, context.Cause(ctx)))
		}
	}
	progress("at first")

	for i, stopping := range replicas {
		// As in a cluster, the signal and the endpoint's removal come together.
		balancer.endpoint.Store(replicas[1-i])
		harness.Must(t, stopping.Restart(t.Context()))
		progress(fmt.Sprint("after restarting replica ", i))
	}

	first := servedCertificate(t, replicas[0], ca)
	harness.Eventually(t, "a live renewal", func() error {
		if servedCertificate(t, replicas[0], ca).Equal(first) {
			return errors.New("it is the same certificate")
		}
		return nil
	})
	progress("after the renewal")

	load.stopping.Store(true)
	harness.Must(t, agents.Wait())
	t.Logf("%d events in order over %d watches, and %d syncs", load.seen.Load(), load.watches.Load(), load.syncs.Load())
	if load.watches.Load() < 3 {
		t.Errorf("the watch began %d times, so it did not meet both restarts", load.watches.Load())
	}
}

func servedCertificate(t *testing.T, r *replica, ca []byte) *x509.Certificate {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	conn, err := tls.Dial("tcp", strings.TrimPrefix(r.URL, "https://"), &tls.Config{RootCAs: roots})
	harness.Must(t, err)
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0]
}

// write numbers its objects, and marks the last one.
func (l *traffic) write(ctx context.Context, config *rest.Config) error {
	configMaps := kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(rolloutNamespace)
	pace := time.NewTicker(100 * time.Millisecond)
	defer pace.Stop()
	for last := false; !last; <-pace.C {
		last = l.stopping.Load()
		_, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Name: strconv.FormatInt(l.written.Add(1), 10), Labels: map[string]string{"last": strconv.FormatBool(last)},
		}}, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("a write failed: %w", err)
		}
	}
	return nil
}

// watch resumes as Argo CD does. It never lists again, which would hide a lost event.
func (l *traffic) watch(ctx context.Context, config *rest.Config, from string) error {
	configMaps := kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(rolloutNamespace)
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, from, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			l.watches.Add(1)
			options.LabelSelector = "last"
			return configMaps.Watch(ctx, options)
		},
	})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		object, ok := event.Object.(*corev1.ConfigMap)
		if want := strconv.FormatInt(l.seen.Add(1), 10); !ok || object.Name != want {
			return fmt.Errorf("event %s is %v", want, event.Object)
		}
		if object.Labels["last"] == "true" {
			return nil
		}
	}
	return errors.New("the watch ended early")
}

func (l *traffic) sync(ctx context.Context, config *rest.Config) error {
	for !l.stopping.Load() {
		_, err := harness.ArgoSync(ctx, config, harness.ArgoSyncOptions{
			Namespace: rolloutNamespace,
			Manifests: fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: synced}, data: {round: "%d"}}`, l.syncs.Load()),
		})
		if err != nil {
			return fmt.Errorf("a sync failed: %w", err)
		}
		l.syncs.Add(1)
	}
	return nil
}
