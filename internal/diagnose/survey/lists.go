package survey

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/diagnose"
)

// A kind counts as failing only if every try fails.
const (
	tries        = 3
	betweenTries = time.Second
)

// trial is the attempt to list and watch one collection as Argo CD does.
type trial struct {
	collection
	listed  bool
	version string
	// err is from the list or, once that has worked, from the watch.
	err error
	// forbidden is true if err comes from the cluster's RBAC. inconclusive is true if it says nothing of this kind.
	forbidden, inconclusive bool
}

// listAsAgent judges each kind by the outcome of its list and its watch, whatever the cause.
func (s *survey) listAsAgent(ctx context.Context, kinds []kind) error {
	var trials []*trial
	for _, k := range kinds {
		for _, namespace := range s.Agent.namespacesOf(k) {
			trials = append(trials, &trial{collection: s.collectionOf(k.resource, namespace)})
		}
	}
	// Kinds that may hang get workers of their own, so that they hold up no others.
	var pools sync.WaitGroup
	var listed atomic.Int64
	for _, mayHang := range []bool{true, false} {
		pool := slices.DeleteFunc(slices.Clone(trials), func(t *trial) bool { return (t.aggregated || t.converted) != mayHang })
		pools.Go(func() {
			s.try(ctx, pool, func() {
				if s.Progress != nil {
					s.Progress.Count(diagnose.InputLists, int(listed.Add(1)), len(trials))
				}
			})
		})
	}
	pools.Wait()
	s.recordTrials(trials)
	return s.requires(diagnose.InputDiscovery)
}

func (s *survey) collectionOf(resource schema.GroupVersionResource, namespace string) collection {
	c := collection{resource: resource, namespace: namespace}
	c.aggregated = slices.ContainsFunc(s.state.APIServices, func(api diagnose.APIService) bool { return api.GroupVersion == resource.GroupVersion() })
	c.converted = !c.aggregated && slices.ContainsFunc(s.state.CRDs, func(crd diagnose.CRD) bool {
		return crd.Group == resource.Group && crd.Plural == resource.Resource && crd.Converts()
	})
	return c
}

func (s *survey) try(ctx context.Context, pending []*trial, onListed func()) {
	for round := 1; ; round++ {
		// All lists come before the watches: a list makes the API server start the cache that a watch needs.
		each(pending, func(t *trial) {
			if !t.listed {
				t.version, t.err = s.list(ctx, t.collection)
				if t.listed = t.err == nil; t.listed {
					onListed()
				}
			}
		})
		each(pending, func(t *trial) {
			if t.listed {
				t.err = s.startWatch(ctx, t.collection, t.version)
			}
			if t.err != nil {
				s.explain(ctx, t)
			}
		})
		pending = slices.DeleteFunc(pending, func(t *trial) bool {
			// A hang has had its time, and another would outlast the run.
			return t.err == nil || t.forbidden || errors.Is(t.err, errHangs) || errors.Is(t.err, errTooManyPages)
		})
		if len(pending) == 0 || round == tries {
			return
		}
		select {
		case <-time.After(betweenTries):
		case <-ctx.Done():
			return
		}
	}
}

// explain tells a kind's own failure from RBAC, and from the trouble of the API server or of this run.
func (s *survey) explain(ctx context.Context, t *trial) {
	if t.forbidden = s.refusedByRBAC(ctx, t); t.forbidden {
		return
	}
	// A full page of conversions may just be slow. listConverted tells that from a webhook that hangs.
	slowOrThrottled := !t.aggregated && (errors.Is(t.err, errHangs) || apierrors.IsTooManyRequests(t.err))
	if t.inconclusive = ctx.Err() != nil || errors.Is(t.err, errTooManyPages) || slowOrThrottled; t.inconclusive {
		return
	}
	// An answer proves that the API server is up and accepts the credentials. An aggregated API's would prove neither.
	if t.aggregated {
		asked := time.Now()
		_, err := s.resourcesOf(ctx, schema.GroupVersion{Version: "v1"})
		t.inconclusive = err != nil || errors.Is(t.err, errHangs) && time.Since(asked) > pagePatience/4
		return
	}
	resources, err := s.resourcesOf(ctx, t.resource.GroupVersion())
	if apierrors.IsNotFound(err) || err == nil && !resources.Has(t.resource.Resource) {
		t.err = nil // Its CRD has been deleted meanwhile.
	}
	t.inconclusive = err != nil
}

// refusedUser finds the caller in a refusal by Kubernetes' authorizer.
var refusedUser = regexp.MustCompile(`User "([^"]*)" cannot`)

func (s *survey) refusedByRBAC(ctx context.Context, t *trial) bool {
	if !apierrors.IsForbidden(t.err) || !t.aggregated {
		return apierrors.IsForbidden(t.err)
	}
	// An aggregated API may refuse what the cluster allows, and in the same words. A review stores nothing.
	attributes := &authorizationv1.ResourceAttributes{Verb: "list", Group: t.resource.Group, Version: t.resource.Version, Resource: t.resource.Resource, Namespace: t.namespace}
	if t.listed {
		attributes.Verb = "watch"
	}
	ctx, cancel := context.WithTimeout(ctx, pagePatience/2)
	defer cancel()
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributes}}
	review, err := s.kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		// A sick admission webhook can fail a review.
		return refusedUser.MatchString(t.err.Error())
	}
	return !review.Status.Allowed
}

func (s *survey) recordTrials(trials []*trial) {
	// If etcd is down no kind can be listed, and none is to blame.
	storageWorks := slices.ContainsFunc(trials, func(t *trial) bool { return t.listed || t.forbidden })
	var lists diagnose.Lists
	for _, t := range trials {
		switch {
		case t.err == nil, t.forbidden && s.Agent.RespectRBAC:
		case t.forbidden:
			refusal := diagnose.ForbiddenList{Resource: t.resource.GroupResource(), Namespace: t.namespace, User: s.config.Impersonate.UserName, OnlyWatch: t.listed, Error: t.err.Error()}
			if match := refusedUser.FindStringSubmatch(refusal.Error); match != nil {
				refusal.User = match[1]
			}
			lists.Forbidden = append(lists.Forbidden, refusal)
		case t.inconclusive || !storageWorks:
			subject := t.String()
			if t.listed {
				subject = "the watch of " + subject
			}
			s.miss(diagnose.InputLists, subject, t.err)
		case t.listed:
			lists.Unwatchable = append(lists.Unwatchable, t.failure(t.err))
		default:
			lists.Failures = append(lists.Failures, t.failure(t.err))
		}
	}
	s.record(func(state *diagnose.State) {
		lists.Failures = append(lists.Failures, state.Lists.Failures...)
		state.Lists = lists
	})
}

func (c collection) failure(err error) diagnose.ListFailure {
	inConversion := strings.Contains(err.Error(), "conversion webhook") || c.converted && errors.Is(err, errHangs)
	return diagnose.ListFailure{Resource: c.resource, Cause: err.Error(), InConversion: inConversion}
}

// listConverted lists one object in every served version of the CRDs that have a conversion
// webhook. Whichever version it is stored in, another needs the webhook.
func (s *survey) listConverted(ctx context.Context) error {
	var trials []*trial
	for _, crd := range s.state.CRDs {
		if !crd.Converts() || crd.Established.IsZero() {
			continue
		}
		for _, version := range crd.Served() {
			if c := s.collectionOf(schema.GroupVersionResource{Group: crd.Group, Version: version, Resource: crd.Plural}, ""); c.converted {
				trials = append(trials, &trial{collection: c})
			}
		}
	}
	each(trials, func(t *trial) { _, t.err = s.readPage(ctx, t.collection, 1, "") })
	for _, t := range trials {
		if t.err == nil {
			continue
		}
		// A slow API server would hang in every version, and a webhook only in those that need it.
		answered := func(other *trial) bool {
			return other.resource.GroupResource() == t.resource.GroupResource() && other.err == nil
		}
		failure := t.failure(t.err)
		if !failure.InConversion || errors.Is(t.err, errHangs) && !slices.ContainsFunc(trials, answered) {
			s.miss(diagnose.InputCRDLists, t.String(), t.err)
			continue
		}
		s.record(func(state *diagnose.State) { state.Lists.Failures = append(state.Lists.Failures, failure) })
	}
	return nil
}
