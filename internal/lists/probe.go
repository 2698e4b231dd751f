package lists

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/caller"
)

const (
	// PageTimeout is a little over the minute after which the API server gives up on a list.
	PageTimeout = 65 * time.Second
	// RequestsPerProbe is the least that a probe of a failing list sends.
	RequestsPerProbe = 3
	// quickTimeout bounds the requests that are made beside the list.
	quickTimeout = 5 * time.Second
	// maxPages is a million objects at Argo CD's page size. A longer list gets no verdict.
	maxPages = 2000
)

// Outcome is how a repeated list ended.
type Outcome int

// The outcomes.
const (
	// Unknown: the API server is down, is throttling or does not accept the caller, so the list says nothing about its resource.
	Unknown Outcome = iota
	Works
	// Unwatchable: it works, and has no resourceVersion.
	Unwatchable
	// Forbidden: the cluster's authorizer refuses it.
	Forbidden
	// Fails: it does not reach its last page, while the API server answers other lists.
	Fails
)

// Verdict is what a [Prober] found.
type Verdict struct {
	Outcome Outcome
	// Summary says how the list failed and names no object. Message is the server's own text, which can.
	Summary, Message string
	// Conversion says that a conversion webhook failed.
	Conversion bool
	// User is the name by which the authorizer refused the caller.
	User string
}

// Probe describes one list to repeat.
type Probe struct {
	List
	Caller caller.Caller
	// Aggregated says that a backend may answer, whose refusal looks like the cluster's own.
	Aggregated  bool
	PageTimeout time.Duration
}

// Prober repeats lists as their callers. Its transport must add no credentials of Breakwater's.
type Prober struct {
	Server    *url.URL
	Transport http.RoundTripper
}

// Repeat follows a list to its last page, and keeps no object.
func (p *Prober) Repeat(ctx context.Context, probe Probe) Verdict {
	// Checked before the list, to spare a struggling server, and after it, in case the trouble began meanwhile.
	if !p.serverWorks(ctx, probe) {
		return Verdict{}
	}
	last, err := p.listAll(ctx, probe)
	failure, failed := errors.AsType[*pageFailure](err)
	switch {
	case err == nil && last.ResourceVersion == "":
		return Verdict{Outcome: Unwatchable}
	case err == nil:
		return Verdict{Outcome: Works}
	case !failed, failure.isFlowControl() && !probe.Aggregated:
		return Verdict{}
	}
	if user, refused := p.clusterRefuses(ctx, probe, failure); refused {
		return Verdict{Outcome: Forbidden, Message: failure.message, User: user}
	}
	if !p.serverWorks(ctx, probe) {
		return Verdict{}
	}
	// The API server has these words in its message for every failure of a conversion webhook.
	conversion := !probe.Aggregated && strings.Contains(failure.message, "conversion webhook for")
	return Verdict{Outcome: Fails, Summary: failure.summary, Message: failure.message, Conversion: conversion}
}

func (p *Prober) listAll(ctx context.Context, probe Probe) (page, error) {
	seen := map[string]bool{}
	for position := ""; len(seen) < maxPages; {
		current, err := p.getPage(ctx, probe, position)
		if position = current.Continue; err != nil || position == "" {
			return current, err
		}
		if seen[position] {
			return current, &pageFailure{summary: "its lists never end", message: "the server gave the same continue token twice"}
		}
		seen[position] = true
	}
	return page{}, errors.New("the list has too many pages to follow")
}

// serverWorks lists one object of another resource as the same caller, which proves its credentials, flow control and etcd.
func (p *Prober) serverWorks(ctx context.Context, probe Probe) bool {
	other := Collection{Resource: schema.GroupVersionResource{Version: "v1", Resource: "serviceaccounts"}, Namespace: probe.Namespace}
	if other.Resource == probe.Resource {
		other.Resource.Resource = "services"
	}
	status := p.status(ctx, probe.Caller, other.url(p.Server).String()+"?limit=1")
	if status != http.StatusForbidden {
		return status == http.StatusOK
	}
	// A refusal proves only the first two.
	status = p.status(ctx, probe.Caller, p.Server.JoinPath("readyz").String())
	return status != 0 && status < http.StatusInternalServerError
}

// status returns 0 if there is no answer.
func (p *Prober) status(ctx context.Context, who caller.Caller, target string) int {
	ctx, cancel := context.WithTimeout(ctx, 3*quickTimeout)
	defer cancel()
	response, err := p.get(ctx, who, target)
	if err != nil {
		return 0
	}
	response.Body.Close()
	return response.StatusCode
}

// The API server words every refusal of its authorizer like this.
var authorizerRefusal = regexp.MustCompile(`User "(.*?)" cannot (?:list|impersonate) resource`)

// clusterRefuses tells an administrator's decision, which is never hidden, from a backend's own refusal.
func (p *Prober) clusterRefuses(ctx context.Context, probe Probe, failure *pageFailure) (user string, refused bool) {
	match := authorizerRefusal.FindStringSubmatch(failure.message)
	if failure.status != http.StatusForbidden || match == nil {
		return "", false
	}
	if !probe.Aggregated {
		return match[1], true
	}
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	resource := probe.Resource
	may, err := probe.Caller.May(ctx, p.Server, p.Transport, authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
		Verb: "list", Namespace: probe.Namespace, Group: resource.Group, Version: resource.Version, Resource: resource.Resource,
	}})
	return match[1], err != nil || !may
}
