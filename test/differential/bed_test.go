package differential

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/backend"
	"breakwater.dev/breakwater/test/harness"
)

// bed is a control plane with a front before it. Its faults come one after another.
type bed struct {
	cluster *harness.Cluster
	front   *harness.Breakwater
}

func newBed(t *testing.T) bed {
	cluster := harness.NewCluster(t, harness.ClusterOptions{})
	return bed{cluster, harness.NewBreakwater(t, cluster, harness.BreakwaterOptions{})}
}

// A scene is one fault's own part of a bed. The fault fills in what it expects.
type scene struct {
	bed
	*testing.T
	// group is an API group that no other scene uses.
	group string
	// agent may do anything, and the front has never seen its token.
	agent    harness.User
	workload Workload

	// broken is the step that fails directly, with an error that holds symptom. Without one, the
	// fault has proved itself, and Argo CD's engine must load the cluster directly.
	broken  Step
	symptom string
	// incurable says that Argo CD's engine loses the cluster through the front too.
	incurable bool
	// refusal is part of the error with which Breakwater stops the engine's sync, where a direct one destroys data.
	refusal string
	// capability is an apiVersion/Kind that charts must see through the front, whatever they see directly.
	capability string
	// before runs ahead of the clients, on each of their ways.
	before func(*rest.Config)
}

// compare injects a fault, and holds promise 8 under it. The fault ends with the subtest.
func (b bed) compare(t *testing.T, name string, inject func(*scene)) {
	t.Run(name, func(t *testing.T) {
		s := b.newScene(t)
		inject(s)
		direct := s.runDirectly()
		// Where the engine needs one try directly, it gets no more through the front.
		if !direct.Succeeded(ArgoLoads) {
			s.workload.ArgoTries = 3
		}
		through := s.run(s.front.Config(s.agent))

		if s.refusal != "" {
			if got := through[ArgoSyncs].Error; !strings.Contains(got, s.refusal) {
				t.Errorf("%s through the front: got the error %q, want one with %q", ArgoSyncs, got, s.refusal)
			}
			delete(direct, ArgoSyncs)
		}
		for _, regression := range Regressions(direct, through) {
			t.Error(regression)
		}
		if through.Succeeded(ArgoLoads) == s.incurable {
			t.Errorf("%s through the front: got %t, want %t. %s", ArgoLoads, s.incurable, !s.incurable, through[ArgoLoads].Error)
		}
		for _, step := range []Step{ArgoLoads, HelmRenders} {
			if s.capability != "" && through.Succeeded(step) && !slices.Contains(through[step].Capabilities, s.capability) {
				t.Errorf("%s through the front, but %s is no capability", step, s.capability)
			}
		}
		t.Logf("failed directly: %q; through the front: %q", direct.Failed(), through.Failed())
	})
}

func (b bed) newScene(t *testing.T) *scene {
	name := "s" + strings.ToLower(rand.Text()[:8])
	agent, err := b.cluster.NewUser(t.Context(), name, harness.Rule("*", "*", "*"))
	harness.Must(t, errors.Join(err, b.cluster.EnsureNamespace(t.Context(), name)))
	return &scene{bed: b, T: t, group: name + ".example.com", agent: agent, workload: Workload{Namespace: name}, before: func(*rest.Config) {}}
}

func (s *scene) run(config *rest.Config) Results {
	s.before(config)
	return Run(s.Context(), config, s.workload)
}

// runDirectly repeats the run until the API server shows this fault, and no longer the one before it.
func (s *scene) runDirectly() (direct Results) {
	harness.Eventually(s, "the fault to show directly", func() error {
		direct = s.run(s.cluster.Config(s.agent))
		if s.broken == "" && !direct.Succeeded(ArgoLoads) {
			return errors.New(direct[ArgoLoads].Error)
		}
		if got := direct[s.broken].Error; !strings.Contains(got, s.symptom) {
			return fmt.Errorf("%s: got the error %q, want one with %q", s.broken, got, s.symptom)
		}
		// Otherwise there would be nothing to compare.
		if !direct.Succeeded(KubectlLists) {
			return errors.New(direct[KubectlLists].Error)
		}
		return nil
	})
	return direct
}

func (s *scene) must(err error) {
	s.Helper()
	harness.Must(s, err)
}

// undo runs when the scene ends.
func (s *scene) undo(repair harness.Repair) {
	s.Cleanup(func() { s.must(repair(context.WithoutCancel(s.Context()))) })
}

// await waits until a direct GET gives a status, with a text in its body.
func (s *scene) await(path string, status int, text string) {
	s.Helper()
	s.must(awaitReply(s.Context(), s.cluster.Config(s.cluster.Admin), path, status, text))
}

func awaitReply(ctx context.Context, config *rest.Config, path string, status int, text string) error {
	return harness.Until(ctx, func(ctx context.Context) error {
		reply, err := harness.Get(ctx, config, path)
		if err == nil && (reply.Status != status || !strings.Contains(string(reply.Body), text)) {
			return fmt.Errorf("%s: want %d with %q, got %d: %.300s", path, status, text, reply.Status, reply.Body)
		}
		return err
	})
}

// awaitDiscovery waits until aggregated discovery does or does not hold a text.
func awaitDiscovery(ctx context.Context, config *rest.Config, text string, held bool) error {
	return harness.Until(ctx, func(ctx context.Context) error {
		reply, err := harness.Get(ctx, config, "/apis", "Accept", harness.AcceptAggregatedDiscovery)
		if err == nil && strings.Contains(string(reply.Body), text) != held {
			return fmt.Errorf("discovery holds %s: %t", text, !held)
		}
		return errors.Join(err, reply.Expect(http.StatusOK))
	})
}

// awaitKind waits until both ways offer a kind of the scene's group, and makes it a required capability.
func (s *scene) awaitKind(kind string) {
	s.capability = s.group + "/v1/" + kind
	for _, config := range []*rest.Config{s.cluster.Config(s.cluster.Admin), s.front.Config(s.cluster.Admin)} {
		harness.Eventually(s, s.capability+" to be discovered", func() error {
			_, err := s.verbs(config, kind)
			return err
		})
	}
}

// verbs returns what discovery offers for a kind of the scene's group.
func (s *scene) verbs(config *rest.Config, kind string) ([]string, error) {
	config = rest.CopyConfig(config)
	config.WarningHandler = rest.NoWarnings{}
	_, lists, err := discovery.NewDiscoveryClientForConfigOrDie(config).ServerGroupsAndResources()
	for _, list := range lists {
		for _, resource := range list.APIResources {
			if list.GroupVersion == s.group+"/v1" && resource.Kind == kind {
				return resource.Verbs, nil
			}
		}
	}
	return nil, errors.Join(errors.New("discovery lacks "+kind), err)
}

// backend registers an aggregated API that serves Reports in the scene's group.
func (s *scene) backend(fault backend.SchemaFault) *backend.Backend {
	// A kind that vanishes between discovery and its list would fail the next scene.
	s.undo(func(ctx context.Context) error {
		return awaitDiscovery(ctx, s.cluster.Config(s.cluster.Admin), s.group, false)
	})
	reports := backend.New(s, s.cluster, backend.Options{Group: s.group, SchemaFault: fault})
	s.must(reports.Register(s.Context()))
	s.awaitKind("Report")
	return reports
}

// deploy adds an object of the scene's group to the workload.
func (s *scene) deploy(kind string) {
	s.workload.Manifests += fmt.Sprintf("---\n{apiVersion: %s/v1, kind: %s, metadata: {name: NAME, namespace: NAMESPACE}, spec: {message: hello}}\n", s.group, kind)
}

// meanwhile repeats an action until the scene ends, and returns once it has worked count times.
func (s *scene) meanwhile(count int, pause time.Duration, action func(ctx context.Context, round int) error) {
	var worked atomic.Int64
	var running sync.WaitGroup
	s.Cleanup(running.Wait)
	running.Go(func() {
		wait.UntilWithContext(s.Context(), func(ctx context.Context) {
			if action(ctx, int(worked.Load())) == nil {
				worked.Add(1)
			}
		}, pause)
	})
	harness.Eventually(s, "the fault to be under way", func() error {
		if got := worked.Load(); got < int64(count) {
			return fmt.Errorf("it has acted %d times", got)
		}
		return nil
	})
}
