package hold

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/lists"
)

const (
	// firstReadPatience bounds how long Argo CD's requests wait for the record after a start.
	firstReadPatience = 3 * time.Second
	// searchInterval is how often a hold is looked for while there is none.
	searchInterval = time.Minute
	// policyLag is allowed for each API server to see a change of the ConfigMap, which nothing reports.
	policyLag = 500 * time.Millisecond
	// clientLife is how long a kind stays withheld after any replica last saw its client.
	clientLife = 5 * time.Minute
)

var errNoHold = errors.New("there is no hold")

// Keeper has the record of withheld kinds for all clusters of a process.
type Keeper struct {
	client kubernetes.Interface
	name   string
	// firstRead ends when the record has been read, or is not worth waiting for.
	firstRead    context.Context
	endFirstRead context.CancelFunc
	// found wakes Run when a write has found the hold first.
	found  chan struct{}
	latest atomic.Pointer[state]

	// mu orders changes of latest.
	mu sync.Mutex
}

// state is immutable.
type state struct {
	// record is empty while the entries are only in memory.
	record          types.NamespacedName
	resourceVersion string
	entries         []entry
	byCluster       map[string][]lists.Withheld
}

// NewKeeper returns a keeper for the hold whose binding has this name. client leads to the cluster that has the Applications.
func NewKeeper(client kubernetes.Interface, name string) *Keeper {
	k := &Keeper{client: client, name: name, found: make(chan struct{}, 1)}
	k.firstRead, k.endFirstRead = context.WithTimeout(context.Background(), firstReadPatience)
	k.latest.Store(&state{})
	return k
}

// Run follows the record until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var expiry sync.WaitGroup
	defer expiry.Wait()
	expiry.Go(func() { k.expire(ctx) })
	for ctx.Err() == nil {
		err := k.update(ctx, func(entries []entry) []entry { return entries })
		k.endFirstRead()
		pause := searchInterval
		if record := k.latest.Load().record; err == nil && record.Name != "" {
			k.follow(ctx, record)
			pause = time.Second
		} else if err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) && !apierrors.IsUnauthorized(err) {
			pause = 2 * time.Second // The API server is away.
		}
		select {
		case <-ctx.Done():
		case <-k.found:
		case <-time.After(pause):
		}
	}
}

// follow returns when the ConfigMap is deleted.
func (k *Keeper) follow(ctx context.Context, name types.NamespacedName) {
	source := cache.NewListWatchFromClient(k.client.CoreV1().RESTClient(), "configmaps", name.Namespace, fields.OneTermEqualSelector("metadata.name", name.Name))
	_, _ = watchtools.UntilWithSync(ctx, source, &corev1.ConfigMap{}, nil, func(event watch.Event) (bool, error) {
		k.mu.Lock()
		defer k.mu.Unlock()
		if event.Type == watch.Deleted {
			k.latest.Store(&state{})
		} else if err := k.publish(event.Object.(*corev1.ConfigMap)); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot read the record of withheld kinds")
		}
		return event.Type == watch.Deleted, nil
	}) // It fails only when ctx ends.
}

// expire drops the kinds of clients that have gone, so that nothing holds their Applications.
func (k *Keeper) expire(ctx context.Context) {
	started := time.Now()
	isOld := func(e entry) bool { return time.Since(e.ClientSeen) > clientLife }
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		// After a restart of all replicas, the clients get time to come back.
		if time.Since(started) < clientLife || !slices.ContainsFunc(k.latest.Load().entries, isOld) {
			return
		}
		if err := k.update(ctx, func(entries []entry) []entry { return slices.DeleteFunc(entries, isOld) }); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot update the record of withheld kinds")
		}
	}, clientLife/10)
}

// find returns the ConfigMap of this replica's hold, or else of the one that "connect" made.
func (k *Keeper) find(ctx context.Context) (types.NamespacedName, error) {
	for _, name := range []string{k.name, ConnectName} {
		binding, err := k.client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			if record, ok := recordOf(binding); ok {
				return record, nil
			}
		} else if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return types.NamespacedName{}, err
		}
	}
	return types.NamespacedName{}, errNoHold
}

func (k *Keeper) update(ctx context.Context, edit func([]entry) []entry) error {
	kindsChanged, err := k.write(ctx, edit)
	if kindsChanged {
		delay.Sleep(ctx, policyLag)
	}
	return err
}

func (k *Keeper) write(ctx context.Context, edit func([]entry) []entry) (kindsChanged bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	k.mu.Lock()
	defer k.mu.Unlock()
	known := k.latest.Load()
	name, unwritten := known.record, []entry(nil)
	if name.Name == "" {
		switch name, err = k.find(ctx); {
		case errors.Is(err, errNoHold):
			if entries := edit(slices.Clone(known.entries)); len(entries) <= maxEntries {
				k.latest.Store(newState(entries))
				return false, nil
			}
			return false, errFull
		case err != nil:
			return false, err
		}
		unwritten = known.entries
	}
	record, kindsChanged, err := editRecord(ctx, k.client, name, func(entries []entry) []entry { return edit(append(entries, unwritten...)) })
	if err != nil {
		return false, err
	}
	if known.record.Name == "" {
		delay.Wake(k.found)
	}
	return kindsChanged, k.publish(record)
}

// publish ignores a ConfigMap that is older than this replica's own last write. The caller holds the lock.
func (k *Keeper) publish(record *corev1.ConfigMap) error {
	if order, err := resourceversion.CompareResourceVersion(record.ResourceVersion, k.latest.Load().resourceVersion); err == nil && order <= 0 {
		return nil
	}
	entries, err := decode(record)
	if err != nil {
		return err
	}
	next := newState(entries)
	next.record, next.resourceVersion = types.NamespacedName{Namespace: record.Namespace, Name: record.Name}, record.ResourceVersion
	k.latest.Store(next)
	return nil
}

func newState(entries []entry) *state {
	s := &state{entries: entries, byCluster: map[string][]lists.Withheld{}}
	for _, e := range entries {
		s.byCluster[e.Cluster] = append(s.byCluster[e.Cluster], e.Withheld)
	}
	return s
}
