package survey

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/hotloop"
	"breakwater.dev/breakwater/internal/lists"
)

// parallelReads bounds the requests that one step has in flight.
const parallelReads = 8

// ErrUnreachable says that the API server gave no answer.
var ErrUnreachable = errors.New("cannot reach")

// Options steer a survey.
type Options struct {
	// Planned holds manifests to lay over the cluster. With it, the survey reads
	// only what can conflict with them.
	Planned *diagnose.State
	// Progress may be nil.
	Progress Progress
	// Agent says what Argo CD would list.
	Agent Agent
	// MaxPages bounds the pages that are read of one list.
	MaxPages int
	// OnlyWeights reads no more than the State's Listed needs, and weighs every kind.
	OnlyWeights bool
	// CountChangesFor is the least time over which a kind's changes are counted.
	CountChangesFor time.Duration
}

// Progress hears how far a survey has come.
type Progress interface {
	// Update says that the read of an input has started, or is done.
	Update(input diagnose.Input, done bool)
	// Count says how many parts of an input have been read.
	Count(input diagnose.Input, done, total int)
}

type survey struct {
	Options
	config *rest.Config
	kube   kubernetes.Interface
	crds   apiextensions.ApiextensionsV1Interface
	names  metadata.Interface
	raw    *Documents
	prober lists.Prober

	// mu guards what steps share: the coverage and the slices that several append to.
	mu    sync.Mutex
	state diagnose.State
}

// Read surveys the cluster until it is done or ctx ends. It fails only if the
// API server cannot be reached or rejects the credentials.
func Read(ctx context.Context, config *rest.Config, options Options) (*diagnose.State, error) {
	s, err := newSurvey(config, options)
	if err != nil {
		return nil, err
	}
	if _, err := s.get(ctx, "/version", runtime.ContentTypeJSON); err != nil {
		switch {
		case apierrors.IsUnauthorized(err):
			return nil, fmt.Errorf("%s rejects the kubeconfig's credentials: %w", config.Host, err)
		case !apierrors.IsForbidden(err):
			return nil, fmt.Errorf("%w %s: %w", ErrUnreachable, config.Host, err)
		case strings.Contains(err.Error(), "cannot impersonate"):
			return nil, fmt.Errorf("%s does not let you act as that account: %w", config.Host, err)
		}
	}

	var steps sync.WaitGroup
	// start runs a step once those that it needs have ended, and returns its own end.
	start := func(input diagnose.Input, read func(context.Context) error, after ...<-chan struct{}) <-chan struct{} {
		done := make(chan struct{})
		steps.Go(func() {
			defer close(done)
			for _, earlier := range after {
				<-earlier
			}
			s.step(ctx, input, read)
		})
		return done
	}
	crds := start(diagnose.InputCRDs, s.readCRDs)
	apis := start(diagnose.InputAPIServices, s.readAPIServices)
	// Steps read the State meanwhile, so what these get is added at the end.
	var answers []discoveryAnswer
	var inOtherVersions []diagnose.ListFailure
	var fights []diagnose.WriteLoop
	if !s.OnlyWeights {
		steps.Go(func() {
			defer s.survive(diagnose.InputAPIServices)
			<-apis
			answers = s.askAggregatedAPIs(ctx)
		})
		webhooks := start(diagnose.InputWebhooks, s.readWebhooks)
		start(diagnose.InputServices, s.readServices, crds, apis, webhooks)
		start(diagnose.InputNamespaces, s.readPodNamespaces, webhooks)
	}
	if s.Planned != nil {
		start(diagnose.InputFields, s.readFields, start(diagnose.InputKinds, s.readKinds))
		start(diagnose.InputVersionUse, s.readVersionUse, crds)
	} else {
		var kinds []kind
		discovery := start(diagnose.InputDiscovery, func(ctx context.Context) (err error) {
			kinds, err = s.readDiscovery(ctx)
			return err
		})
		start(diagnose.InputLists, func(ctx context.Context) error {
			fights = s.listAsAgent(ctx, kinds)
			return s.requires(diagnose.InputDiscovery)
		}, discovery, apis, crds)
	}
	if s.Planned == nil && !s.OnlyWeights {
		start(diagnose.InputCRDLists, func(ctx context.Context) error { inOtherVersions = s.listConverted(ctx); return nil }, crds, apis)
		start(diagnose.InputSchemas, func(ctx context.Context) error { return s.readSchemas(ctx, apis) })
		start(diagnose.InputHooks, s.readHooks)
		start(diagnose.InputWrites, s.watchWrites)
		s.record(func(state *diagnose.State) {
			state.Coverage.Skip("run doctor drift on two renders", diagnose.InputRenders)
		})
	}
	steps.Wait()
	for i, answer := range answers {
		s.state.APIServices[i].Resources, s.state.APIServices[i].DiscoveryTook = answer.resources, answer.took
	}
	s.state.Lists.Failures = append(s.state.Lists.Failures, inOtherVersions...)
	s.state.Observed.Loops = append(s.state.Observed.Loops, fights...)
	s.state.Now = time.Now()
	return &s.state, nil
}

func newSurvey(config *rest.Config, options Options) (*survey, error) {
	config = rest.CopyConfig(config)
	// parallelReads is the limit; the client's own would add seconds of waiting.
	config.QPS = -1
	config.WarningHandlerWithContext = rest.NoWarnings{}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	// An aggregated API can answer with a redirect, which would carry the credentials elsewhere.
	client := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	s := &survey{Options: options, config: config, prober: lists.Prober{Transport: transport}}
	if s.prober.Server, _, err = rest.DefaultServerUrlFor(config); err != nil {
		return nil, err
	}
	binary := rest.CopyConfig(config)
	binary.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	if s.kube, err = kubernetes.NewForConfigAndClient(binary, client); err != nil {
		return nil, err
	}
	if s.crds, err = apiextensions.NewForConfigAndClient(binary, client); err != nil {
		return nil, err
	}
	if s.names, err = metadata.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	if s.raw, err = NewDocuments(config, client); err != nil {
		return nil, err
	}
	if options.Planned != nil {
		s.state = plannedOnly(options.Planned)
	}
	s.state.NamespaceLabels = map[string]map[string]string{}
	return s, nil
}

func (s *survey) step(ctx context.Context, input diagnose.Input, read func(context.Context) error) {
	if s.Progress != nil {
		s.Progress.Update(input, false)
		defer s.Progress.Update(input, true)
	}
	defer s.survive(input)
	s.miss(input, "", read(ctx))
	s.record(func(state *diagnose.State) { state.Coverage.Read(input) })
}

// survive, when deferred, turns a panic into a gap. The parsers trust their input, and one cluster's must not end a process that serves others.
func (s *survey) survive(input diagnose.Input) {
	if cause := recover(); cause != nil {
		s.miss(input, "", fmt.Errorf("a bug in Breakwater stopped the read: %v", cause))
	}
}

func (s *survey) record(change func(*diagnose.State)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.state)
}

// miss records a gap about a subject, if err is not nil.
func (s *survey) miss(input diagnose.Input, subject string, err error) {
	if err == nil {
		return
	}
	reason := err.Error()
	if errors.Is(err, context.DeadlineExceeded) {
		reason = "timed out"
	}
	if subject != "" {
		reason = subject + ": " + reason
	}
	s.record(func(state *diagnose.State) { state.Coverage.Miss(input, reason) })
}

// requires fails a step if an earlier one left gaps in its input.
func (s *survey) requires(input diagnose.Input) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.state.Coverage.Complete(input) {
		return fmt.Errorf("could not read %s", input)
	}
	return nil
}

func (s *survey) watchWrites(ctx context.Context) error {
	observed, err := hotloop.Watch(ctx, s.config)
	s.state.Observed = observed
	return err
}

func (s *survey) get(ctx context.Context, path, accept string) ([]byte, error) {
	result := s.kube.Discovery().RESTClient().Verb(http.MethodGet).AbsPath(path).SetHeader("Accept", accept).Do(ctx)
	body, _ := result.Raw()
	return body, result.Error()
}

func (s *survey) getJSON(ctx context.Context, path, accept string, into any) error {
	body, err := s.get(ctx, path, accept)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, into)
}

// each calls read for every item, a few at a time.
func each[T any](items []T, read func(T)) { eachUpTo(parallelReads, items, read) }

// eachUpTo goes on after the survey's deadline, so that each read records its own gap.
// A panic in a read goes on in the caller, whose step survives it.
func eachUpTo[T any](limit int, items []T, read func(T)) {
	var panicked atomic.Value
	workqueue.ParallelizeUntil(context.Background(), limit, len(items), func(i int) {
		defer func() {
			if cause := recover(); cause != nil {
				panicked.Store(fmt.Sprint(cause))
			}
		}()
		read(items[i])
	})
	if cause := panicked.Load(); cause != nil {
		panic(cause)
	}
}
