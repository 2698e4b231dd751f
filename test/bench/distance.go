package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

const (
	farRoundTrip = 150 * time.Millisecond
	farRate      = 200e6
	// farObjects of 1 MB make the large list.
	farObjects = 40
	// syncedObjects are applied in one sync.
	syncedObjects = 500
)

// distance puts a long link before the API server. Breakwater and the clients share its near end.
func (b *bench) distance(ctx context.Context) error {
	const list = "/api/v1/namespaces/far/configmaps"
	link, err := harness.StartLink(b.cluster.URL)
	if err != nil {
		return err
	}
	defer link.Close()
	if err := b.firstSchema(ctx, link); err != nil {
		return err
	}
	if err := b.cluster.EnsureNamespace(ctx, "far"); err != nil {
		return err
	}
	for i := range farObjects {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("large-", i)}, BinaryData: map[string][]byte{"payload": make([]byte, 750_000)}}
		_, _ = rand.Read(object.BinaryData["payload"]) // It cannot fail.
		if _, err := b.cluster.Client.CoreV1().ConfigMaps("far").Create(ctx, object, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return b.withFleetFront(ctx, b.cluster, func(front *bed.Front) error {
		direct := link.Route(b.cluster.Config(b.agent))
		direct.DisableCompression = true
		through, err := front.Add(ctx, "far", direct)
		if err == nil {
			err = front.Wake(ctx, "far", through)
		}
		if err != nil {
			return err
		}
		link.Shape(farRoundTrip, farRate)
		for _, read := range []struct {
			what, path string
			bytes      int64
		}{
			{"a list of 40 MB", list, farObjects * 1e6},
			{"40 MB of events", list + "?watch=true&resourceVersion=0", farObjects * 1e6},
			{"a new client's first GET", "/api/v1/namespaces/far", 1},
		} {
			var took [2]measure.Series
			for range b.rounds {
				for i, config := range []*rest.Config{direct, through} {
					if took[i].Add(timeRead(ctx, config, read.path, read.bytes)); took[i].FirstError != nil {
						return took[i].FirstError
					}
				}
			}
			b.report.compare(row{
				what: "At 150 ms and 200 Mbit/s: " + read.what, direct: duration(took[0].Median()), breakwater: duration(took[1].Median()),
				verdict: atMost("at most 1.15× direct", ratio(took[1].Median(), took[0].Median()), 1.15),
			})
		}
		link.Shape(0, 0)
		return b.countSyncSockets(ctx, link, direct, through)
	})
}

// firstSchema starts a Breakwater that has nothing, and asks it for v2 as Argo CD does. The API server has its own ready.
func (b *bench) firstSchema(ctx context.Context, link *harness.Link) error {
	crds, origin, err := b.chooseCRDs()
	if err != nil {
		return err
	}
	b.report.preamble += fmt.Sprintf(" Far away: %d CRDs, %s.", len(crds), origin)
	account, accountErr := b.cluster.BreakwaterAccount(ctx)
	if err := errors.Join(accountErr, b.install(ctx, crds)); err != nil {
		return err
	}
	if _, err := fetchOnce(ctx, b.direct, measure.V2()); err != nil {
		return err
	}
	link.Shape(farRoundTrip, farRate)
	defer link.Shape(0, 0)
	var before int64
	fetch := func(config *rest.Config) (string, error) {
		config.UserAgent = harness.ArgoUserAgent
		started := time.Now()
		reply, err := harness.Get(ctx, config, "/openapi/v2", "Accept", harness.AcceptV2Protobuf)
		return duration(time.Since(started)) + ", " + size(int(link.Received()-before)), errors.Join(err, reply.Expect(http.StatusOK))
	}
	direct, err := fetch(link.Route(b.cluster.Config(b.agent)))
	if err != nil {
		return err
	}
	before = link.Received()
	front, err := harness.StartBreakwater(ctx, b.cluster, harness.BreakwaterOptions{Upstream: link.Route(b.cluster.Config(account)), Live: true})
	if err != nil {
		return err
	}
	through, err := fetch(front.Config(b.agent))
	err = errors.Join(err, harness.Until(ctx, func(ctx context.Context) error {
		reply, err := harness.Get(ctx, &rest.Config{Host: front.MetricsURL}, "/readyz")
		return errors.Join(err, reply.Expect(http.StatusOK))
	}))
	b.report.compare(row{
		what: "At 150 ms and 200 Mbit/s: a first schema, and the bytes on the link", direct: direct,
		breakwater: fmt.Sprintf("%s; %s once its own build has ended", through, size(int(link.Received()-before))),
	})
	return errors.Join(err, front.Close())
}

// timeRead makes a new connection, and reads the first bytes of a reply.
func timeRead(ctx context.Context, config *rest.Config, path string, bytes int64) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	config, err := bed.Client(ctx, config)
	if err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, config.Host+path, nil)
	if err != nil {
		return 0, err
	}
	started := time.Now()
	reply, err := config.Transport.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	if _, err = io.CopyN(io.Discard, reply.Body, bytes); reply.StatusCode != http.StatusOK {
		err = errors.New(reply.Status)
	}
	return time.Since(started), err
}

func (b *bench) countSyncSockets(ctx context.Context, link *harness.Link, direct, through *rest.Config) error {
	var sockets [2]string
	for side, config := range []*rest.Config{direct, through} {
		var manifests strings.Builder
		for i := range syncedObjects {
			fmt.Fprintf(&manifests, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: synced-%d-%d}}\n", side, i)
		}
		before, started := link.Dials(), time.Now()
		if _, err := harness.ArgoSync(ctx, config, harness.ArgoSyncOptions{Manifests: manifests.String(), Namespaces: []string{"default"}}); err != nil {
			return err
		}
		sockets[side] = fmt.Sprintf("%d, in %s", link.Dials()-before, duration(time.Since(started)))
	}
	b.report.compare(row{what: "Connections to the API server for one sync of 500 ConfigMaps", direct: sockets[0], breakwater: sockets[1]})
	return nil
}
