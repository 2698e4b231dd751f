package lists

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/delay"
)

const (
	// PageTimeout is a little over the minute after which the API server gives up on a list.
	PageTimeout = 65 * time.Second
	// RequestsPerProbe is the least that a probe of a failing list sends.
	RequestsPerProbe = 3
	// quickTimeout bounds the requests that are made beside the list.
	quickTimeout = 5 * time.Second
	// maxPages is a million objects at Argo CD's page size.
	maxPages = 2000
	// A list or a watch has failed only if every try fails. The pause grows with each.
	tries      = 3
	firstPause = 250 * time.Millisecond
)

// Outcome is how a list or a watch ended.
type Outcome int

// The outcomes.
const (
	// Unknown: the API server is down, is throttling or does not accept the caller, so the list says nothing about its resource.
	Unknown Outcome = iota
	Works
	// Unwatchable: the list works, and no watch can follow it.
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
	// Status is that of a failed reply, or 0. Page counts from 1, and is the last that was asked for.
	Status, Page int
	// Hangs says that a page did not arrive in time, and Conversion that a conversion webhook failed.
	Hangs, Conversion bool
	// TooLong says that the outcome is Unknown because the list has more pages than the probe allows.
	TooLong bool
	// User is the name by which the authorizer refused the caller.
	User string

	// Objects and Bytes count what was read. A watch can start from ResourceVersion.
	Objects, Bytes  int
	ResourceVersion string

	// askedToRetry says that the reply had Retry-After.
	askedToRetry bool
	retryAfter   time.Duration
}

// Cause says all that is known of a failure, such as "page 2: 410 Gone: the token has expired".
func (v Verdict) Cause() string {
	cause := v.Message
	if text := http.StatusText(v.Status); v.Status != 0 {
		cause = strings.TrimSuffix(fmt.Sprintf("%d %s: %s", v.Status, text, cause), ": "+text)
	}
	if v.Page > 1 && !v.TooLong {
		cause = fmt.Sprintf("page %d: %s", v.Page, cause)
	}
	return cause
}

// Probe describes one list to make.
type Probe struct {
	List
	Caller caller.Caller
	// Aggregated says that a backend may answer, whose refusal looks like the cluster's own.
	Aggregated  bool
	PageTimeout time.Duration
	// MaxPages bounds the pages that are read. The default is 2,000.
	MaxPages int
	// MetadataOnly asks for no more of each object. The API server still decodes, decrypts and
	// converts it, so that finds every fault, and no Secret's data leaves the API server.
	MetadataOnly bool
	// Visit, if set, gets each object's JSON, and must not keep it. A list that is tried again repeats objects.
	Visit func(object []byte)
}

// Prober lists and watches as a client does, and judges the outcome. It keeps no object.
// To act as a probe's caller, its transport must add no credentials of Breakwater's.
type Prober struct {
	Server    *url.URL
	Transport http.RoundTripper
}

// Repeat is [Prober.List] for a list that has just failed. It first looks at the API server, to spare one that struggles.
func (p *Prober) Repeat(ctx context.Context, probe Probe) Verdict {
	if !p.serverWorks(ctx, probe, 3*quickTimeout) {
		return Verdict{}
	}
	return p.List(ctx, probe)
}

// List follows a list to its last page.
func (p *Prober) List(ctx context.Context, probe Probe) Verdict {
	return p.judge(ctx, probe, "list", func() Verdict { return p.listAll(ctx, probe) })
}

// judge tells a resource's own failure from a passing one, from RBAC and from the API server's trouble.
func (p *Prober) judge(ctx context.Context, probe Probe, verb string, attempt func() Verdict) Verdict {
	for try := 1; ; try++ {
		v := attempt()
		if v.Outcome != Fails {
			return v
		}
		if ctx.Err() != nil {
			return Verdict{Message: "timed out", Objects: v.Objects, Bytes: v.Bytes}
		}
		if user, refused := p.clusterRefuses(ctx, probe, verb, v); refused {
			v.Outcome, v.User = Forbidden, user
			return v
		}
		patience := 3 * quickTimeout
		if v.Hangs { // A slow API server is not this resource's fault.
			patience = min(patience, probe.PageTimeout/4)
		}
		if v.isFlowControl() && !probe.Aggregated || !p.serverWorks(ctx, probe, patience) {
			v.Outcome = Unknown
			return v
		}
		// A hang or a Retry-After has used up a client's patience already.
		if try == tries || v.Hangs || v.askedToRetry {
			// The API server has these words in its message for every failure of a conversion webhook.
			v.Conversion = !probe.Aggregated && strings.Contains(v.Message, "conversion webhook for")
			return v
		}
		delay.Sleep(ctx, time.Duration(try)*firstPause)
	}
}

func (p *Prober) listAll(ctx context.Context, probe Probe) Verdict {
	var read Verdict
	visit := func(object []byte) {
		read.Objects, read.Bytes = read.Objects+1, read.Bytes+len(object)
		if probe.Visit != nil {
			probe.Visit(object)
		}
	}
	query, seen := url.Values{}, map[string]bool{}
	if probe.Limit > 0 {
		query.Set("limit", strconv.FormatInt(probe.Limit, 10))
	}
	for read.Page < cmp.Or(probe.MaxPages, maxPages) {
		read.Page++
		var current page
		v := p.fetch(ctx, probe, query, func(body io.Reader) (err error) {
			current, err = scanPage(body, visit)
			return err
		})
		if v.Outcome == Works && seen[current.Continue] {
			v = failed("its lists never end", "the server gave the same continue token twice, so the list never ends")
		}
		switch read.ResourceVersion = current.ResourceVersion; {
		case v.Outcome != Works:
			v.Page, v.Objects, v.Bytes = read.Page, read.Objects, read.Bytes
			return v
		case current.Continue != "":
			seen[current.Continue] = true
			query.Set("continue", current.Continue)
		case read.ResourceVersion == "" || read.ResourceVersion == "0":
			read.Outcome = Unwatchable
			return read
		default:
			read.Outcome = Works
			return read
		}
	}
	read.TooLong, read.Message = true, fmt.Sprintf("not read to its end, which is past page %d", read.Page)
	return read
}

// serverWorks lists one object of another resource as the same caller, which proves its credentials, flow control and etcd.
func (p *Prober) serverWorks(ctx context.Context, probe Probe, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	other := Collection{Resource: schema.GroupVersionResource{Version: "v1", Resource: "serviceaccounts"}, Namespace: probe.Namespace}
	if other.Resource == probe.Resource {
		other.Resource.Resource = "services"
	}
	status := p.status(ctx, probe.Caller, other.url(p.Server).String()+"?limit=1")
	if status != http.StatusForbidden {
		return status == http.StatusOK
	}
	// A refusal proves only the first two. One kind that cannot be listed may fail informer-sync for good.
	status = p.status(ctx, probe.Caller, p.Server.JoinPath("readyz").String()+"?exclude=informer-sync")
	return status != 0 && status < http.StatusInternalServerError
}

// status returns 0 if there is no answer.
func (p *Prober) status(ctx context.Context, who caller.Caller, target string) int {
	response, err := p.get(ctx, who, target, "application/json")
	if err != nil {
		return 0
	}
	response.Body.Close()
	return response.StatusCode
}

// The API server words every refusal of its authorizer like this. Under constrained
// impersonation the verb is one such as impersonate-on:user-info:list.
var authorizerRefusal = regexp.MustCompile(`User "(.*?)" cannot (\S+) resource`)

// clusterRefuses tells an administrator's decision, which is never hidden, from a backend's own refusal.
func (p *Prober) clusterRefuses(ctx context.Context, probe Probe, verb string, v Verdict) (user string, refused bool) {
	match := authorizerRefusal.FindStringSubmatch(v.Message)
	switch {
	case v.Status != http.StatusForbidden:
		return "", false
	case match == nil:
		return "", !probe.Aggregated
	case !probe.Aggregated, strings.HasPrefix(match[2], "impersonate"): // A review would be about the impersonated user.
		return match[1], true
	}
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	resource := probe.Resource
	may, err := probe.Caller.May(ctx, p.Server, p.Transport, authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
		Verb: verb, Namespace: probe.Namespace, Group: resource.Group, Version: resource.Version, Resource: resource.Resource,
	}})
	return match[1], err != nil || !may
}
