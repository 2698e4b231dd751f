package fleet

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

func TestARequestGoesByItsTunnelAndItsPath(t *testing.T) {
	f := newTestFleet(t)
	if refusal := f.CheckTarget("a.test:443"); f.Ready() == nil || refusal.Code != http.StatusServiceUnavailable {
		t.Errorf("before the sources are read, a tunnel gets %+v", refusal)
	}
	f.set([]spec{
		specOf(t, "a", "https://A.test", 1), specOf(t, "a-port", "a.test:6443", 2),
		specOf(t, "c-1", "https://rancher.test/k8s/c-1/", 3), specOf(t, "c-11", "https://rancher.test/k8s/c-11", 4),
		specOf(t, "nested", "https://a.test/clusters/x", 5), specOf(t, "own", "https://kubernetes.default.svc", 6),
	})
	for _, test := range []struct{ target, path, want string }{
		{"", "/api", "in-cluster /api"},
		{localTarget, "/api", "in-cluster /api"},
		{"a.test:443", "/api", "a /api"},
		{"a.test:6443", "/api", "a-port /api"},
		{"a.test:443", "/clusters/x/api", "nested /api"},
		{"a.test:443", "/clusters/xy/api", "a /clusters/xy/api"},
		{"rancher.test:443", "/k8s/c-1/api/a%2Fb", "c-1 /api/a%2Fb"},
		{"rancher.test:443", "/k8s/c-11/api", "c-11 /api"},
		{"rancher.test:443", "/k8s/c-2/api", ""},
		{"rancher.test:443", "/api", ""},
		{"rancher.test:443", "/k8s/c-1/../c-11/api", ""},
		{"rancher.test:443", "/k8s/c-1/%2e%2e/c-11/api", ""},
		{"gone.test:443", "/api", ""},
	} {
		w := f.get(test.target, test.path, nil)
		if test.want == "" && w.Code != http.StatusForbidden || test.want != "" && w.Body.String() != test.want {
			t.Errorf("%s%s gives %d %s, want %q", test.target, test.path, w.Code, w.Body, test.want)
		}
	}
	for target, allowed := range map[string]bool{localTarget: true, "rancher.test:443": true, "rancher.test:22": false, "gone.test:443": false} {
		if refusal := f.CheckTarget(target); (refusal == nil) != allowed {
			t.Errorf("a tunnel to %s gets %+v", target, refusal)
		}
	}
}

func TestASecretForTheLocalClusterServesOnlyItsCertificate(t *testing.T) {
	f, s := newTestFleet(t), specOf(t, "by-address", "https://10.96.0.1", 1)
	cert, private := newKeyPair(t)
	s.credentials = credentials{certificate: string(cert), key: string(private)}
	pair, err := s.credentials.pair()
	must(t, err)
	s.credentials.fingerprint = sha256.Sum256(pair.Leaf.Raw)
	s.proof = proofOf("", s.credentials.fingerprint)
	f.set([]spec{s})
	for want, state := range map[string]*tls.ConnectionState{
		"by-address /api": {PeerCertificates: []*x509.Certificate{pair.Leaf}},
		// Only the first certificate's key is proved.
		"in-cluster /api": {PeerCertificates: []*x509.Certificate{{Raw: []byte("other")}, pair.Leaf}},
	} {
		if got := f.get("10.96.0.1:443", "/api", state).Body.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestNamesAreUniquePrintableAndBounded(t *testing.T) {
	var specs []spec
	for i := range maxClusters + 10 {
		s := specOf(t, fmt.Sprint("secret-", i), fmt.Sprintf("https://%d.test", i), i)
		s.name = []string{LocalName, "line\nbreak\xff", strings.Repeat("long", 1000)}[i%3]
		specs = append(specs, s)
	}
	f := newTestFleet(t)
	f.set(specs)
	if faults := f.current.Load().faults(); len(faults) != 1 || !strings.Contains(faults[0].Problem, "at most 5000") {
		t.Errorf("past the limit: %+v", faults)
	}
	if series := countSeries(t, f, "breakwater_cluster_state"); series != maxClusters+2 {
		t.Errorf("there are %d series", series)
	}
	for _, row := range f.Report().Clusters {
		if strings.Contains(row.Name, "\n") || len(row.Name) > 2*maxName {
			t.Fatalf("a cluster is named %q", row.Name)
		}
	}
}

func TestAClusterRunsFromItsFirstAcceptedRequestUntilItIsIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTestFleet(t)
		f.set([]spec{specOf(t, "a", "https://a.test", 1), specOf(t, "unused", "https://b.test", 2)})
		f.get("a.test:443", "/api", nil)
		if synctest.Wait(); len(f.opened) != 1 || f.opened[0].running.Load() {
			t.Fatal("one cluster should be open, and not running before it has accepted a caller")
		}
		_, first := f.use("a.test:443")

		first.hold = make(chan struct{})
		go f.get("a.test:443", "/api?watch=true", nil)
		time.Sleep(10 * idleTimeout)
		close(first.hold)
		if time.Sleep(idleTimeout - sweepInterval); !first.running.Load() {
			t.Fatal("it stopped during a watch, or too soon after")
		}

		// The next request comes while the first session is saving its snapshot.
		for !first.watchesEnded.Load() {
			time.Sleep(sweepInterval / 10)
		}
		_, second := f.use("a.test:443")
		if synctest.Wait(); second == first || !first.running.Load() || second.running.Load() {
			t.Fatal("the second session should wait for the first")
		}
		if time.Sleep(2 * time.Second); first.running.Load() || !second.running.Load() {
			t.Fatal("the second session should have taken over")
		}
	})
}

func TestClustersTakeTurnsToStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, specs := newTestFleet(t), make([]spec, 5*startSlots)
		for i := range specs {
			specs[i] = specOf(t, fmt.Sprint(i), fmt.Sprintf("https://%d.test", i), i)
		}
		f.set(specs)
		var last *session
		for _, s := range specs {
			var upstream *fakeUpstream
			last, upstream = f.use(s.address.target)
			upstream.starting.Store(true)
			synctest.Wait()
		}
		expect := func(after time.Duration, want int) {
			t.Helper()
			time.Sleep(after)
			running := 0
			for _, upstream := range f.opened {
				if upstream.running.Load() {
					running++
				}
			}
			if running != want {
				t.Errorf("%d clusters run, want %d", running, want)
			}
		}
		expect(time.Second, startSlots)
		last.want()
		expect(time.Second, startSlots+1)
		f.opened[0].starting.Store(false)
		expect(time.Second, startSlots+2)
		expect(maxStartTime, 2*startSlots+2)
		f.memoryIsShort.Store(true)
		expect(time.Minute/2, 2*startSlots+2)
		f.memoryIsShort.Store(false)
		expect(2*time.Second, 3*startSlots+2)
	})
}

func TestNewCredentialsKeepTheSessionAndRemovalEndsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, s := newTestFleet(t), specOf(t, "a", "https://a.test", 1)
		orphan, foreign := f.dirOf(key{address: address{target: "gone.test:443"}}), filepath.Join(f.dir, "kubeconfigs")
		for _, dir := range []string{f.dirOf(key{address: s.address}), orphan, foreign} {
			must(t, os.MkdirAll(dir, 0o700))
		}
		exists := func(dir string) bool { _, err := os.Stat(dir); return err == nil }
		f.set([]spec{s})
		session, upstream := f.use("a.test:443")
		if exists(orphan) || !exists(foreign) || !exists(filepath.Dir(upstream.SnapshotPath)) {
			t.Error("only the folder of the unknown cluster should be deleted")
		}

		s.credentials.authorization = "Bearer renewed"
		f.set([]spec{s})
		if synctest.Wait(); session.link.Load().authorization != "Bearer renewed" || upstream.watchesEnded.Load() || !upstream.running.Load() {
			t.Error("the session should go on with the new token")
		}

		f.set(nil)
		if time.Sleep(3 * sweepInterval); upstream.running.Load() || !upstream.watchesEnded.Load() || exists(filepath.Dir(upstream.SnapshotPath)) || len(f.Report().Clusters) != 1 {
			t.Error("something is left of a removed cluster")
		}
	})
}

func TestALentTokenDoesNotFollowASecretToAnExposedRoute(t *testing.T) {
	f, s := newTestFleet(t), specOf(t, "a", "https://a.test", 1)
	f.set([]spec{s})
	before, _ := f.use("a.test:443")
	before.loan.lend("Bearer another Secret's")
	link := before.link.Load()
	s.route.insecure = true
	f.set([]spec{s})
	if after, _ := f.use("a.test:443"); after.loan.current != "" || before.link.Load() != link {
		t.Error("the token can travel by the new route")
	}
}

func TestRemoteMetricsAreLabelledAndCondensed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTestFleet(t)
		f.set([]spec{specOf(t, "a", "https://a.test", 1), specOf(t, "b", "https://b.test", 2)})
		for _, target := range []string{"a.test:443", "b.test:443"} {
			_, upstream := f.use(target)
			with := promauto.With(upstream.Registry)
			with.NewCounter(prometheus.CounterOpts{Name: "counter"})
			with.NewGauge(prometheus.GaugeOpts{Name: "zero"})
			with.NewHistogram(prometheus.HistogramOpts{Name: "histogram"}).Observe(1)
		}
		if countSeries(t, f, "counter") != 2 || countSeries(t, f, "zero") != 0 || countSeries(t, f, "histogram") != 2 {
			t.Error("each cluster should have its counter and its histogram, and no zero gauge")
		}
		families, err := f.Gather()
		must(t, err)
		for _, family := range families {
			for _, series := range family.Metric {
				if series.Label[0].GetName() != Label || len(series.GetHistogram().GetBucket()) > 0 {
					t.Errorf("%s has the series %v", family.GetName(), series)
				}
			}
		}
		if time.Sleep(2 * idleTimeout); countSeries(t, f, "counter") != 0 {
			t.Error("an idle cluster keeps its series")
		}
	})
}
