package survey

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/hotloop"
	"breakwater.dev/breakwater/internal/lists"
)

const (
	// glance is how long a watch is held. That shows a write loop, and an aggregated API that accepts a watch and fails it at once.
	glance = time.Second
	// closeLook is how long a kind that changes is watched again, to tell a fight from a burst.
	closeLook = 5 * time.Second
	// parallelWatches bounds the open watches. Argo CD holds one for every kind.
	parallelWatches = 64

	trackingAnnotation = "argocd.argoproj.io/tracking-id"
)

func (s *survey) newListedKind(k kind, t *trial) diagnose.ListedKind {
	group := k.resource.Group
	custom := slices.ContainsFunc(s.state.CRDs, func(crd diagnose.CRD) bool { return crd.Group == group })
	return diagnose.ListedKind{
		GroupKind: schema.GroupKind{Group: group, Kind: k.name}, Resource: k.resource.Resource,
		BuiltIn: !t.Aggregated && !custom && (!strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io")),
		Owners:  sets.New[schema.GroupKind](), Roots: sets.New[string](),
	}
}

// list counts a kind's objects, and notes what owns them.
func (s *survey) list(ctx context.Context, t *trial) {
	probe := t.Probe
	probe.Visit = func(encoded []byte) {
		var object struct {
			Metadata struct {
				Name            string                  `json:"name"`
				Namespace       string                  `json:"namespace"`
				Labels          map[string]string       `json:"labels"`
				Annotations     map[string]string       `json:"annotations"`
				OwnerReferences []metav1.OwnerReference `json:"ownerReferences"`
			} `json:"metadata"`
		}
		if json.Unmarshal(encoded, &object) != nil {
			t.seen.Partial = true
		}
		meta := object.Metadata
		for _, owner := range meta.OwnerReferences {
			t.seen.Owners.Insert(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind())
		}
		if len(meta.OwnerReferences) == 0 {
			t.seen.Roots.Insert(meta.Namespace)
			// A controller may copy the annotation to what it makes, which Argo CD does not manage.
			t.seen.Tracked = t.seen.Tracked || meta.Annotations[trackingAnnotation] != ""
		}
		if t.seen.GroupKind == (schema.GroupKind{Kind: "Namespace"}) {
			s.record(func(state *diagnose.State) { state.NamespaceLabels[meta.Name] = meta.Labels })
		}
	}
	t.listed = time.Now()
	t.list = s.prober.List(ctx, probe)
	t.seen.Objects, t.seen.Bytes, t.seen.OnlyMetadata = t.list.Objects, t.list.Bytes, t.MetadataOnly && t.list.Objects > 0
	// With resource.respectRBAC, Argo CD does without a kind that it may not list.
	ended := t.list.Outcome == lists.Works || t.list.Outcome == lists.Unwatchable || t.list.Outcome == lists.Forbidden && s.Agent.RespectRBAC
	t.seen.Partial = t.seen.Partial || !ended
}

// watch judges the watch that follows a list, and counts the changes since that list.
func (s *survey) watch(ctx context.Context, t *trial) {
	if t.list.Outcome != lists.Works {
		return
	}
	probe, changes, hold := t.Probe, 0, glance
	probe.Visit = func([]byte) { changes++ }
	if t.list.Objects == 0 && !t.Aggregated && !s.OnlyWeights {
		hold = 0
	}
	t.watch = s.prober.Watch(ctx, probe, t.list.ResourceVersion, hold)
	t.seen.Changes = float64(changes) / max(time.Since(t.listed), glance).Seconds()
	// The API server ends a watch that it has accepted if the list is too old by now, which Argo CD's would not be.
	if t.watch.Outcome == lists.Unwatchable && t.watch.Status == 0 && !t.watch.Hangs && !t.Aggregated {
		s.miss(diagnose.InputWrites, t.String(), errors.New(t.watch.Cause()))
		t.watch.Outcome = lists.Works
	} else if changes > 1 && !s.OnlyWeights {
		s.lookForFights(ctx, t)
	}
}

func (s *survey) lookForFights(ctx context.Context, t *trial) {
	probe, detector := t.Probe, hotloop.NewDetector()
	kind := hotloop.Kind{Group: t.seen.Group, Resource: t.seen.Resource, Name: t.seen.Kind}
	probe.Visit = func(encoded []byte) {
		if object := (&metav1.PartialObjectMetadata{}); json.Unmarshal(encoded, object) == nil {
			detector.Changed(kind, object)
		}
	}
	if verdict := s.prober.Watch(ctx, probe, t.list.ResourceVersion, closeLook); verdict.Outcome != lists.Works {
		s.miss(diagnose.InputWrites, t.String(), errors.New(verdict.Cause()))
	}
	t.fights = detector.Fights()
}

// weigh reads one page of whole objects, to estimate the size of all. No Secret's data is ever asked for.
func (s *survey) weigh(ctx context.Context, t *trial) {
	if !t.seen.OnlyMetadata || t.seen.GroupKind == (schema.GroupKind{Kind: "Secret"}) || t.seen.Objects < diagnose.ManyObjects && !s.OnlyWeights {
		return
	}
	probe := t.Probe
	probe.MetadataOnly, probe.MaxPages = false, 1
	if sample := s.prober.List(ctx, probe); sample.Objects > 0 {
		t.seen.Bytes, t.seen.OnlyMetadata = sample.Bytes*t.seen.Objects/sample.Objects, false
	}
}

// sumByKind joins the lists of one kind in several namespaces, which come in a row.
func sumByKind(trials []*trial) (kinds []diagnose.ListedKind) {
	for _, t := range trials {
		if len(kinds) == 0 || kinds[len(kinds)-1].GroupKind != t.seen.GroupKind {
			kinds = append(kinds, t.seen)
			continue
		}
		sum, part := &kinds[len(kinds)-1], t.seen
		sum.Objects, sum.Bytes, sum.Changes = sum.Objects+part.Objects, sum.Bytes+part.Bytes, sum.Changes+part.Changes
		sum.Partial, sum.OnlyMetadata, sum.Tracked = sum.Partial || part.Partial, sum.OnlyMetadata || part.OnlyMetadata, sum.Tracked || part.Tracked
		sum.Owners, sum.Roots = sum.Owners.Union(part.Owners), sum.Roots.Union(part.Roots)
	}
	return kinds
}
