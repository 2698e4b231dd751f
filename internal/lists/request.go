package lists

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// fairTimeout is the least time that a caller must allow a list for a timeout to be the resource's fault.
	fairTimeout = 30 * time.Second
	maxSelector = 1024
)

// read is a GET of a collection, or of one object in it.
type read struct {
	Collection
	// name is empty for a list or a watch.
	name string
}

// readOf returns false for any other request, such as one for a subresource. prefix is the path in the server's URL.
func readOf(r *http.Request, prefix string) (target read, found bool) {
	if r.Method != http.MethodGet {
		return target, false
	}
	path := strings.TrimPrefix(r.URL.Path, prefix)
	if path, found = strings.CutPrefix(path, "/apis/"); found {
		target.Resource.Group, path, _ = strings.Cut(path, "/")
	} else if path, found = strings.CutPrefix(path, "/api/"); !found {
		return target, false
	}
	target.Resource.Version, path, _ = strings.Cut(path, "/")
	if rest, found := strings.CutPrefix(path, "namespaces/"); found && strings.Contains(rest, "/") {
		target.Namespace, path, _ = strings.Cut(rest, "/")
	}
	target.Resource.Resource, target.name, _ = strings.Cut(path, "/")
	return target, path != "" && !strings.Contains(target.name, "/") && len(target.Namespace) <= validation.DNS1123LabelMaxLength
}

// plainList returns the list that a query asks for, or false if the query itself could make it fail.
func plainList(c Collection, query url.Values) (list List, plain bool) {
	list.Collection = c
	for name := range query {
		switch value := query.Get(name); name {
		case "limit":
			var err error
			if list.Limit, err = strconv.ParseInt(value, 10, 64); err != nil || list.Limit < 0 {
				return list, false
			}
		case "timeout":
			if timeout, err := time.ParseDuration(value); err != nil || timeout < fairTimeout {
				return list, false
			}
		case "resourceVersion":
			if value != "" && value != "0" {
				return list, false
			}
		case "labelSelector":
			list.Selector = value
		case "continue":
		default:
			return list, false
		}
	}
	return list, len(list.Selector) <= maxSelector
}

// clone lets go of the request line that the strings are cut from.
func (l List) clone() List {
	r := l.Resource
	l.Resource = schema.GroupVersionResource{Group: strings.Clone(r.Group), Version: strings.Clone(r.Version), Resource: strings.Clone(r.Resource)}
	l.Namespace, l.Selector = strings.Clone(l.Namespace), strings.Clone(l.Selector)
	return l
}
