package discovery

import (
	"bytes"
	"io"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/access"
	"breakwater.dev/breakwater/internal/source"
)

const (
	// suspectAfter is how long an aggregated API may take to begin a list before it is suspected of hanging.
	suspectAfter = 5 * time.Second
	// A caller who allows a list less than this has only itself to blame for a timeout.
	fairTimeout = 30 * time.Second
	// conversionMark is in the API server's message for every failure of a conversion webhook.
	conversionMark = "conversion webhook for"
	maxErrorPeek   = 16 << 10
)

// listing is a plain list: one with no selector or position that a caller could get wrong.
type listing struct {
	collection
	limit      int64
	aggregated bool
}

type collection struct {
	resource  schema.GroupVersionResource
	namespace string
}

// listObserver reads the outcome of forwarded lists. It changes neither request nor reply.
type listObserver struct {
	lists *lists
	next  http.RoundTripper
}

func (o *listObserver) RoundTrip(r *http.Request) (*http.Response, error) {
	list, plain := o.lists.listingOf(r)
	if !plain {
		return o.next.RoundTrip(r)
	}
	if list.aggregated {
		caller := access.Identify(r.Header)
		hang := time.AfterFunc(suspectAfter, func() { o.lists.record(list, caller, outcome{hung: true}) })
		defer hang.Stop()
	}
	response, err := o.next.RoundTrip(r)
	switch {
	case err != nil: // That is upstream's trouble or the caller's, and not this kind's.
	case response.StatusCode == http.StatusOK:
		o.lists.succeeded(list)
	default:
		if result := judge(list, response); result.failed() {
			o.lists.record(list, access.Identify(r.Header), result)
		}
	}
	return response, err
}

// listingOf returns false for anything but a plain list of a kind that depends on a backend or a webhook.
func (l *lists) listingOf(r *http.Request) (listing, bool) {
	path, grouped := strings.CutPrefix(r.URL.Path, l.apisPrefix)
	if r.Method != http.MethodGet || !grouped {
		return listing{}, false
	}
	var list listing
	segments := strings.Split(path, "/")
	switch {
	case len(segments) == 5 && segments[2] == "namespaces":
		list.namespace = segments[3]
	case len(segments) != 3:
		return listing{}, false
	}
	list.resource = schema.GroupVersionResource{Group: segments[0], Version: segments[1], Resource: segments[len(segments)-1]}

	list.aggregated = l.cluster.Origin(list.resource.GroupVersion()) == source.Aggregated
	if !list.aggregated && !l.needsWebhook(list.resource) {
		return listing{}, false
	}
	var plain bool
	list.limit, plain = plainLimit(r.URL.Query())
	return list, plain
}

func (l *lists) needsWebhook(resource schema.GroupVersionResource) bool {
	crd := l.cluster.CRDs.Get(resource.GroupResource().String())
	return crd != nil && convertsByWebhook(crd)
}

// plainLimit returns a plain list's page size, which is the greatest number if it has none.
func plainLimit(query url.Values) (limit int64, plain bool) {
	limit = math.MaxInt64
	for name := range query {
		value := query.Get(name)
		switch name {
		case "limit":
			given, err := strconv.ParseInt(value, 10, 64)
			if err != nil || given < 0 {
				return 0, false
			}
			if given > 0 {
				limit = given
			}
		case "timeout":
			if timeout, err := time.ParseDuration(value); err != nil || timeout < fairTimeout {
				return 0, false
			}
		case "resourceVersion":
			if value != "" && value != "0" {
				return 0, false
			}
		default:
			return 0, false
		}
	}
	return limit, true
}

// outcome is how a list failed through no fault of its caller's. It is zero if it did not.
type outcome struct {
	hung, unconvertible bool
	status              int
}

func (o outcome) failed() bool { return o != outcome{} }

func judge(list listing, response *http.Response) outcome {
	status := response.StatusCode
	// A watch cache that cannot convert its objects answers 429.
	if status < http.StatusInternalServerError && status != http.StatusTooManyRequests {
		return outcome{}
	}
	if list.aggregated && status != http.StatusTooManyRequests && response.ContentLength < 0 {
		return outcome{status: status} // A backend's body may never end, so it is not read here.
	}
	start, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorPeek)) // The caller's next read repeats any error.
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), response.Body), response.Body}
	switch {
	case bytes.Contains(start, []byte(conversionMark)):
		return outcome{unconvertible: true, status: status}
	case list.aggregated && status != http.StatusTooManyRequests:
		return outcome{status: status}
	}
	return outcome{}
}
