package backend

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/utils/ptr"
)

// store keeps objects and their whole history. An object's resourceVersion is its place in that.
type store struct {
	rest.TableConvertor
	resource    schema.GroupResource
	kind        string
	namespaced  bool
	unversioned atomic.Bool

	mu      sync.Mutex
	objects map[string]*object
	history []watch.Event
	changed chan struct{} // closed and replaced when the history grows
}

func newStore(resource schema.GroupResource, kind string, namespaced bool) *store {
	return &store{
		TableConvertor: rest.NewDefaultTableConvertor(resource),
		resource:       resource,
		kind:           kind,
		namespaced:     namespaced,
		objects:        map[string]*object{},
		changed:        make(chan struct{}),
	}
}

func (s *store) New() runtime.Object     { return &object{} }
func (s *store) NewList() runtime.Object { return &objectList{} }
func (s *store) Destroy()                {}
func (s *store) NamespaceScoped() bool   { return s.namespaced }
func (s *store) GetSingularName() string { return strings.ToLower(s.kind) }

func key(ctx context.Context, name string) string { return request.NamespaceValue(ctx) + "/" + name }

func (s *store) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stored := s.objects[key(ctx, name)]; stored != nil {
		return stored.clone(), nil
	}
	return nil, apierrors.NewNotFound(s.resource, name)
}

func (s *store) Create(ctx context.Context, given runtime.Object, _ rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	created := given.(*object)
	if s.objects[key(ctx, created.Name)] != nil {
		return nil, apierrors.NewAlreadyExists(s.resource, created.Name)
	}
	rest.FillObjectMetaSystemFields(created)
	return s.commit(ctx, watch.Added, created, options.DryRun), nil
}

func (s *store) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, _ rest.ValidateObjectFunc,
	_ rest.ValidateObjectUpdateFunc, mayCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, exists := s.objects[key(ctx, name)]
	if !exists && !mayCreate {
		return nil, false, apierrors.NewNotFound(s.resource, name)
	}
	if !exists {
		old = &object{}
	}
	result, err := update.UpdatedObject(ctx, old.clone())
	if err != nil {
		return nil, false, err
	}
	updated := result.(*object)
	if !exists {
		rest.FillObjectMetaSystemFields(updated)
		return s.commit(ctx, watch.Added, updated, options.DryRun), true, nil
	}
	if updated.ResourceVersion != "" && updated.ResourceVersion != old.ResourceVersion {
		return nil, false, apierrors.NewConflict(s.resource, name, errors.New("the object has been modified"))
	}
	updated.UID, updated.CreationTimestamp = old.UID, old.CreationTimestamp
	return s.commit(ctx, watch.Modified, updated, options.DryRun), false, nil
}

func (s *store) Delete(ctx context.Context, name string, _ rest.ValidateObjectFunc, options *metav1.DeleteOptions) (runtime.Object, bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored := s.objects[key(ctx, name)]
	if stored == nil {
		return nil, false, apierrors.NewNotFound(s.resource, name)
	}
	return s.commit(ctx, watch.Deleted, stored.clone(), options.DryRun), true, nil
}

func (s *store) commit(ctx context.Context, change watch.EventType, changed *object, dryRun []string) *object {
	if len(dryRun) > 0 {
		return changed
	}
	changed.Namespace, changed.ResourceVersion = request.NamespaceValue(ctx), strconv.Itoa(s.version()+1)
	s.history = append(s.history, watch.Event{Type: change, Object: changed})
	s.objects[key(ctx, changed.Name)] = changed
	if change == watch.Deleted {
		delete(s.objects, key(ctx, changed.Name))
	}
	s.announce()
	return changed.clone()
}

// version starts at 1, because 0 means "any" to a client.
func (s *store) version() int { return len(s.history) + 1 }

func (s *store) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// fill adds objects to the namespace "default" until there are count in all.
func (s *store) fill(count int) {
	ctx := context.Background()
	if s.namespaced {
		ctx = request.WithNamespace(ctx, metav1.NamespaceDefault)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.objects) < count {
		filler := &object{ObjectMeta: metav1.ObjectMeta{Name: "filler-" + strconv.Itoa(s.version())}}
		rest.FillObjectMetaSystemFields(filler)
		s.commit(ctx, watch.Added, filler, nil)
	}
}

func selects(ctx context.Context, options *internalversion.ListOptions, candidate *object) bool {
	namespace := request.NamespaceValue(ctx)
	return (namespace == "" || namespace == candidate.Namespace) &&
		(options.LabelSelector == nil || options.LabelSelector.Matches(labels.Set(candidate.Labels)))
}

func (s *store) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	list, _ := s.list(ctx, options)
	page, after := parseContinue(options.Continue)
	list.Items = slices.DeleteFunc(list.Items, func(item object) bool { return item.Namespace+"/"+item.Name <= after })
	if options.Limit > 0 && int64(len(list.Items)) > options.Limit {
		list.Items = list.Items[:options.Limit]
		last := list.Items[options.Limit-1]
		list.Continue = strconv.Itoa(page+1) + ":" + last.Namespace + "/" + last.Name
	}
	if s.unversioned.Load() {
		list.ResourceVersion = ""
	}
	return list, nil
}

// parseContinue returns the number of the page that a token asks for, and the key after which it starts.
func parseContinue(token string) (page int, after string) {
	number, after, _ := strings.Cut(token, ":")
	page, _ = strconv.Atoi(number)
	return max(page, 1), after
}

func (s *store) list(ctx context.Context, options *internalversion.ListOptions) (*objectList, int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := &objectList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(s.version())}, Items: []object{}}
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		if selects(ctx, options, s.objects[key]) {
			list.Items = append(list.Items, *s.objects[key].clone())
		}
	}
	return list, s.version()
}

func (s *store) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	var pending []watch.Event
	seen, _ := strconv.Atoi(options.ResourceVersion)
	if initial := ptr.Deref(options.SendInitialEvents, false); initial || seen <= 0 {
		var list *objectList
		list, seen = s.list(ctx, options)
		for _, item := range list.Items {
			pending = append(pending, watch.Event{Type: watch.Added, Object: &item})
		}
		if initial && options.AllowWatchBookmarks {
			end := metav1.ObjectMeta{ResourceVersion: list.ResourceVersion, Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}
			pending = append(pending, watch.Event{Type: watch.Bookmark, Object: &object{ObjectMeta: end}})
		}
	}
	events := make(chan watch.Event)
	go s.follow(ctx, options, pending, seen, events)
	return watch.NewProxyWatcher(events), nil
}

func (s *store) follow(ctx context.Context, options *internalversion.ListOptions, pending []watch.Event, seen int, events chan<- watch.Event) {
	for {
		s.mu.Lock()
		for ; seen < s.version(); seen++ {
			if event := s.history[seen-1]; selects(ctx, options, event.Object.(*object)) {
				pending = append(pending, *event.DeepCopy())
			}
		}
		changed := s.changed
		s.mu.Unlock()
		for ; len(pending) > 0; pending = pending[1:] {
			select {
			case events <- pending[0]:
			case <-ctx.Done():
				return
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
