package monitor

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/survey"
)

const (
	// An object is read again after rereadHealthy, or after rereadSuspect if something
	// looks wrong with it. At most one is read again in each rereadSuspect.
	rereadHealthy = 10 * time.Minute
	rereadSuspect = time.Minute
	lookupTimeout = 15 * time.Second
)

// lookups reads the few Services and namespaces that the rules need of a remote cluster. Watching
// all of them would cost its API server three more watches, and Breakwater memory for each pod's change.
type lookups struct {
	client kubernetes.Interface
	due    chan []lookupKey

	mu         sync.Mutex
	results    map[lookupKey]lookupResult
	lastReread time.Time
}

// lookupKey names a Service or, with no Name, a namespace.
type lookupKey = diagnose.ServiceRef

// lookupResult has neither a Service nor a namespace if the object does not exist.
type lookupResult struct {
	service   *diagnose.Service
	namespace *diagnose.Namespace
	err       error
	at        time.Time
}

func newLookups(client kubernetes.Interface) *lookups {
	return &lookups{client: client, due: make(chan []lookupKey), results: map[lookupKey]lookupResult{}}
}

func (l *lookups) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case keys := <-l.due:
			for _, key := range keys {
				result := l.read(ctx, key)
				result.at = time.Now()
				l.mu.Lock()
				l.results[key] = result
				l.mu.Unlock()
			}
		}
	}
}

func (l *lookups) read(ctx context.Context, key lookupKey) (result lookupResult) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	if key.Name != "" {
		result.service, result.err = survey.ReadService(ctx, l.client, key)
		return result
	}
	// The chart's account may list namespaces, and not get them.
	list, err := l.client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, key.Namespace).String()})
	if result.err = err; err == nil && len(list.Items) > 0 {
		namespace := summarizeNamespace(&list.Items[0])
		result.namespace = &namespace
	}
	return result
}

// fill adds what has been read, and starts the reads that are due.
func (l *lookups) fill(state *diagnose.State) {
	keys := state.ReferencedServices()
	for _, name := range state.PodNamespaces() {
		keys = append(keys, lookupKey{Namespace: name})
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.results, func(key lookupKey, _ lookupResult) bool { return !slices.Contains(keys, key) })

	state.Coverage.Read(diagnose.InputServices, diagnose.InputNamespaces)
	var unread []lookupKey
	for _, key := range keys {
		input, name := diagnose.InputServices, key.Namespace+"/"+key.Name
		if key.Name == "" {
			input, name = diagnose.InputNamespaces, key.Namespace
		}
		switch result, read := l.results[key]; {
		case !read:
			unread = append(unread, key)
			state.Coverage.Miss(input, name+": not read yet")
		case result.err != nil:
			state.Coverage.Miss(input, name+": "+result.err.Error())
		case result.service != nil:
			state.Services = append(state.Services, *result.service)
		case result.namespace != nil:
			state.Namespaces = append(state.Namespaces, *result.namespace)
		}
	}
	if len(unread) == 0 {
		unread = l.mostOverdue(state, keys)
	}
	if len(unread) > 0 {
		select {
		case l.due <- unread:
			l.lastReread = time.Now()
		default: // Earlier reads are under way.
		}
	}
}

// mostOverdue returns the one key to read again now, or none.
func (l *lookups) mostOverdue(state *diagnose.State, keys []lookupKey) []lookupKey {
	if len(keys) == 0 || time.Since(l.lastReread) < rereadSuspect {
		return nil
	}
	dueAt := func(key lookupKey) time.Time {
		result := l.results[key]
		healthy := result.namespace != nil || result.service != nil && (result.service.Ready || result.service.ExternalName != "") && !callsFail(state, key)
		if healthy {
			return result.at.Add(rereadHealthy)
		}
		return result.at.Add(rereadSuspect)
	}
	if first := slices.MinFunc(keys, func(a, b lookupKey) int { return dueAt(a).Compare(dueAt(b)) }); !time.Now().Before(dueAt(first)) {
		return []lookupKey{first}
	}
	return nil
}

// callsFail reports whether the API server is known to fail in calling a Service.
func callsFail(state *diagnose.State, key lookupKey) bool {
	is := func(ref *diagnose.ServiceRef) bool {
		return ref != nil && ref.Namespace == key.Namespace && ref.Name == key.Name
	}
	return slices.ContainsFunc(state.APIServices, func(api diagnose.APIService) bool { return api.Unavailable != "" && is(&api.Service) }) ||
		slices.ContainsFunc(state.Webhooks, func(webhook diagnose.Webhook) bool {
			return is(webhook.Target.Service) &&
				slices.ContainsFunc(state.Observed.WebhookFailures, func(f diagnose.WebhookFailure) bool { return f.Webhook == webhook.Name })
		})
}
