package front

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/harness"
)

// bed is a cluster with a front, and the administrator's way to each.
type bed struct {
	cluster         *harness.Cluster
	front           *harness.Breakwater
	direct, through *rest.Config
	// client goes through the front.
	client kubernetes.Interface
}

func newBed(t *testing.T, cluster *harness.Cluster, options harness.BreakwaterOptions) bed {
	t.Helper()
	front := harness.NewBreakwater(t, cluster, options)
	client, err := kubernetes.NewForConfig(front.Config(cluster.Admin))
	harness.Must(t, err)
	return bed{cluster: cluster, front: front, direct: cluster.Config(cluster.Admin), through: front.Config(cluster.Admin), client: client}
}

func (b bed) run(t *testing.T, name string, test func(*testing.T, bed)) {
	t.Run(name, func(t *testing.T) { test(t, b) })
}

func (b bed) runParallel(t *testing.T, name string, test func(*testing.T, bed)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t, b)
	})
}

func TestHealthyCluster(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, harness.ClusterOptions{
		Audit: true,
		// The watch cache can stream a list only with a newer etcd than conda-forge has.
		Flags: []string{"--watch-cache-sizes=podtemplates#0"},
	})
	b := newBed(t, cluster, harness.BreakwaterOptions{})

	// These change the documents or need them to hold still, so they run alone and first.
	b.run(t, "v2 forms and ETags", testV2Forms)
	b.run(t, "v3 hashes and redirects", testV3Hashes)
	b.run(t, "discovery ETags", testDiscoveryETags)
	b.run(t, "promise 3: a CRD is added, edited, unserved and deleted", testCRDLife)

	t.Run("callers", func(t *testing.T) {
		b.runParallel(t, "promise 1: objects and errors are upstream's", testReadsAndWrites)
		b.runParallel(t, "headers", testHeaders)
		b.runParallel(t, "2000 watches", testManyWatches)
		b.runParallel(t, "past its capacity, only new watches wait", testPastCapacity)
		b.runParallel(t, "streaming list", testStreamingList)
		b.runParallel(t, "pod streams", testPodStreams)
		b.runParallel(t, "promise 2: callers get upstream's status", testCallers)
		b.runParallel(t, "promise 2: revoked permission", testRevokedPermission)
		b.runParallel(t, "promise 2: revoked token", testRevokedToken)
		b.runParallel(t, "refused callers do not disturb others", testRefusedNeighbours)
		b.runParallel(t, "caller with only a certificate", testCertificateCaller)
		b.runParallel(t, "own certificates", testOwnCertificates)
	})

	// These come last, because upstream's own v2 is costly to read while CRDs keep changing.
	b.runParallel(t, "promise 3: never older than direct in 200 trials", testNeverOlder)
	b.runParallel(t, "promise 3: an APIService is added, edited and deleted", testAPIServiceLife)
	b.runParallel(t, "metrics port", testMetricsPort)
	b.runParallel(t, "start-up errors", testStartUpErrors)
	b.runParallel(t, "start-up advice", testStartUpAdvice)
}

// upstreamWasSlow reports whether the front says that it gave up waiting for the API server. It
// then rightly falls back on what it remembers, which on an overloaded machine can happen at any time.
// A refusal never counts: while the API server answers, however late, so must the front.
func upstreamWasSlow(reply harness.Reply) bool {
	return reply.Status < http.StatusBadRequest && strings.Contains(strings.Join(reply.Header.Values("Warning"), " "), "may be stale")
}

// get repeats a request for that reason and no other.
func get(t *testing.T, config *rest.Config, path string, headers ...string) harness.Reply {
	t.Helper()
	var reply harness.Reply
	harness.Eventually(t, "upstream to answer the front in time", func() (err error) {
		ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
		defer cancel()
		reply, err = harness.Get(ctx, config, path, headers...)
		harness.Must(t, err)
		return expect(!upstreamWasSlow(reply))
	})
	return reply
}

func getOK(t *testing.T, config *rest.Config, path string, headers ...string) harness.Reply {
	t.Helper()
	reply := get(t, config, path, headers...)
	if err := reply.Expect(http.StatusOK); err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return reply
}

func decode[T any](t *testing.T, body []byte) T {
	t.Helper()
	var value T
	if err := json.Unmarshal(body, &value); err != nil {
		t.Fatalf("%v in %.300s", err, body)
	}
	return value
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

// next receives a value, and ends the test if none comes.
func next[T any](t *testing.T, values <-chan T) T {
	t.Helper()
	select {
	case value := <-values:
		return value
	case <-time.After(harness.Patience):
		t.Fatal("nothing arrived")
		panic("unreachable")
	}
}

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}
