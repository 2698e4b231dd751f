// Package upstream covers the life of one fronted cluster: failures, crash loops, cutovers, and Secrets that name the same server.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"testing"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// plane is a control plane, with an account like Argo CD's and a kind that the other lacks.
type plane struct {
	*harness.Cluster
	argo  harness.User
	group string
}

var (
	hub, other = &plane{group: "hub.example.com"}, &plane{group: "other.example.com"}
	// front follows the Secrets in hub.
	front *bed.Front
)

func TestMain(m *testing.M) {
	code, err := run(context.Background(), m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func run(ctx context.Context, m *testing.M) (code int, err error) {
	var starting errgroup.Group
	for _, p := range []*plane{hub, other} {
		starting.Go(func() (err error) {
			if p.Cluster, err = harness.StartCluster(ctx, harness.ClusterOptions{}); err != nil {
				return err
			}
			if p.argo, err = p.NewUser(ctx, "argocd-manager", harness.Rule("*", "*", "*")); err != nil {
				return err
			}
			return p.InstallCRDs(ctx, crdgen.Simple(p.group, "Widget"))
		})
		defer func() {
			if p.Cluster != nil {
				err = errors.Join(err, p.Close())
			}
		}()
	}
	if err := starting.Wait(); err != nil {
		return 0, err
	}
	if front, err = bed.Start(ctx, hub.Cluster, harness.BreakwaterOptions{Flags: []string{"--argocd-namespace=" + bed.Namespace, "--cluster-selector=!elsewhere"}}); err != nil {
		return 0, err
	}
	if code = m.Run(); code != 0 {
		log := front.Log()
		fmt.Fprintf(os.Stderr, "--- end of breakwater's log\n%s", log[max(0, len(log)-8<<10):])
	}
	return code, front.Close()
}

// at returns a user's way to p, under an address that is the test's own.
func (p *plane) at(t *testing.T, user harness.User) *rest.Config {
	t.Helper()
	return harness.NewLink(t, p.Cluster, nil).Config(user)
}

func get(t *testing.T, config *rest.Config, path string, status int) harness.Reply {
	t.Helper()
	reply, err := harness.Get(t.Context(), config, path)
	harness.Must(t, err)
	harness.Must(t, reply.Expect(status))
	return reply
}

// awaitMetric waits until the series of a name and labels add up to more than zero.
func awaitMetric(t *testing.T, b *harness.Breakwater, name string, labels ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint(name, labels), func() error {
		metrics, err := b.Metrics(t.Context())
		if err == nil && metrics.Sum(name, labels...) == 0 {
			return errors.New("it is zero")
		}
		return err
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
