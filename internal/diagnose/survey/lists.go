package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/lists"
)

// pagePatience is how long an aggregated API or a conversion webhook may take over one page.
const pagePatience = 10 * time.Second

// trial is the attempt to list and watch one collection as Argo CD does.
type trial struct {
	lists.Probe
	// converted says that the API server has to call a conversion webhook.
	converted   bool
	list, watch lists.Verdict
	// The rest is set only in Argo CD's own lists, and is what the objects and their changes have shown.
	seen   diagnose.ListedKind
	listed time.Time
	fights []diagnose.WriteLoop
}

func (t *trial) String() string {
	name := fmt.Sprintf("%s (%s)", t.Resource.GroupResource(), t.Resource.Version)
	if t.Namespace != "" {
		name += " in " + t.Namespace
	}
	return name
}

// mayHang reports whether the API server has to call another server.
func (t *trial) mayHang() bool { return t.Aggregated || t.converted }

func (s *survey) newTrial(resource schema.GroupVersionResource, namespace string) *trial {
	t := &trial{Probe: lists.Probe{
		List:        lists.List{Collection: lists.Collection{Resource: resource, Namespace: namespace}, Limit: diagnose.AgentPageSize},
		Caller:      caller.Of(&http.Request{}), // The survey's transport has the credentials.
		Aggregated:  slices.ContainsFunc(s.state.APIServices, func(api diagnose.APIService) bool { return api.GroupVersion == resource.GroupVersion() }),
		PageTimeout: lists.PageTimeout, MaxPages: s.MaxPages,
	}}
	t.MetadataOnly = !t.Aggregated
	t.converted = !t.Aggregated && slices.ContainsFunc(s.state.CRDs, func(crd diagnose.CRD) bool {
		return crd.Group == resource.Group && crd.Plural == resource.Resource && crd.Converts()
	})
	if t.mayHang() {
		t.PageTimeout = pagePatience
	}
	return t
}

// listAsAgent judges each kind by the outcome of its list and its watch, whatever the cause. It returns the fights that the watches saw.
func (s *survey) listAsAgent(ctx context.Context, kinds []kind) (fights []diagnose.WriteLoop) {
	var trials []*trial
	for _, k := range kinds {
		for _, namespace := range s.Agent.namespacesOf(k) {
			t := s.newTrial(k.resource, namespace)
			t.seen = s.newListedKind(k, t)
			trials = append(trials, t)
		}
	}
	// Kinds that may hang get workers of their own, so that they hold up no others.
	var listed atomic.Int64
	each([]bool{true, false}, func(mayHang bool) {
		pool := slices.DeleteFunc(slices.Clone(trials), func(t *trial) bool { return t.mayHang() != mayHang })
		// All lists come before the watches: a list makes the API server start the cache that a watch needs.
		each(pool, func(t *trial) {
			if s.list(ctx, t); s.Progress != nil {
				s.Progress.Count(diagnose.InputLists, int(listed.Add(1)), len(trials))
			}
		})
		// A watch starts with the changes since its list, so none has to be open meanwhile.
		delay.Sleep(ctx, s.CountChangesFor)
		eachUpTo(parallelWatches, pool, func(t *trial) { s.watch(ctx, t) })
		each(pool, func(t *trial) { s.weigh(ctx, t) })
	})
	for _, t := range trials {
		s.recordTrial(ctx, t)
		fights = append(fights, t.fights...)
	}
	s.record(func(state *diagnose.State) {
		state.Listed = sumByKind(trials)
		state.Coverage.Read(diagnose.InputWeights)
	})
	return fights
}

func (s *survey) recordTrial(ctx context.Context, t *trial) {
	verdict, subject, listed := t.list, t.String(), t.list.Outcome == lists.Works
	if listed {
		verdict, subject = t.watch, "the watch of "+subject
	}
	switch {
	case verdict.Outcome == lists.Works, verdict.Outcome == lists.Forbidden && s.Agent.RespectRBAC:
	case verdict.Status == http.StatusNotFound && !t.Aggregated && s.isGone(ctx, t.Resource):
	case verdict.TooLong:
		s.miss(diagnose.InputLists, subject, errors.New(verdict.Cause()+"; raise --max-pages"))
	// A full page of conversions may just be slow. listConverted tells that from a webhook that hangs.
	case verdict.Outcome == lists.Unknown, verdict.Hangs && t.converted:
		s.miss(diagnose.InputLists, subject, errors.New(verdict.Cause()))
	default:
		s.record(func(state *diagnose.State) {
			switch found := &state.Lists; verdict.Outcome {
			case lists.Forbidden:
				found.Forbidden = append(found.Forbidden, diagnose.ForbiddenList{
					Resource: t.Resource.GroupResource(), Namespace: t.Namespace, User: cmp.Or(verdict.User, s.config.Impersonate.UserName), OnlyWatch: listed, Error: verdict.Cause(),
				})
			case lists.Unwatchable:
				found.Unwatchable = append(found.Unwatchable, t.failure(verdict))
			default:
				found.Failures = append(found.Failures, t.failure(verdict))
			}
		})
	}
}

// isGone reports whether a resource's CRD has been deleted since discovery was read.
func (s *survey) isGone(ctx context.Context, resource schema.GroupVersionResource) bool {
	resources, err := s.resourcesOf(ctx, resource.GroupVersion())
	return apierrors.IsNotFound(err) || err == nil && !resources.Has(resource.Resource)
}

func (t *trial) failure(verdict lists.Verdict) diagnose.ListFailure {
	failure := diagnose.ListFailure{Resource: t.Resource, Cause: verdict.Cause(), InConversion: verdict.Conversion || t.converted && verdict.Hangs}
	if verdict.Message == "" {
		failure.Cause = "its list has no resourceVersion to start a watch from"
	}
	return failure
}

// listConverted lists one object in every served version of the CRDs that have a conversion
// webhook. Whichever version it is stored in, another needs the webhook.
func (s *survey) listConverted(ctx context.Context) (failures []diagnose.ListFailure) {
	var trials []*trial
	for _, crd := range s.state.CRDs {
		for _, version := range crd.Served() {
			if !crd.Converts() || crd.Established.IsZero() {
				break
			}
			if t := s.newTrial(schema.GroupVersionResource{Group: crd.Group, Version: version, Resource: crd.Plural}, ""); t.converted {
				t.Limit, t.MaxPages = 1, 1
				trials = append(trials, t)
			}
		}
	}
	each(trials, func(t *trial) { t.list = s.prober.List(ctx, t.Probe) })
	answered := func(t *trial) bool { return t.list.Outcome == lists.Works || t.list.TooLong }
	for _, t := range trials {
		// A slow API server would hang in every version, and a webhook only in those that need it.
		answersInAnother := func(other *trial) bool {
			return other.Resource.GroupResource() == t.Resource.GroupResource() && answered(other)
		}
		switch {
		case answered(t):
		case t.list.Conversion, t.list.Hangs && slices.ContainsFunc(trials, answersInAnother):
			failures = append(failures, t.failure(t.list))
		default:
			s.miss(diagnose.InputCRDLists, t.String(), errors.New(t.list.Cause()))
		}
	}
	return failures
}
