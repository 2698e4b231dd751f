package guard

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/diagnose"
)

// Config is what every guard needs.
type Config struct {
	// PathPrefix is the path of upstream's URL, which forwarded requests begin with.
	PathPrefix string
	Metrics    prometheus.Registerer
	Log        klog.Logger
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// target is what a request writes to, as the API server will understand it.
type target struct {
	schema.GroupResource
	verb, namespace, name, subresource string
}

func (t target) object(name string) diagnose.Object {
	return diagnose.Object{
		Group:     strings.Clone(t.Group),
		Resource:  strings.Clone(t.Resource),
		Namespace: strings.Clone(t.namespace),
		Name:      strings.Clone(name),
	}
}

// apiPaths reads a path as the API server does.
var apiPaths = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// parseWrite returns the target of a request, or false if it writes no API object.
func (c Config) parseWrite(req *http.Request) (target, bool) {
	switch req.Method {
	case http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete:
	default:
		return target{}, false
	}
	path := strings.TrimPrefix(req.URL.Path, strings.TrimSuffix(c.PathPrefix, "/"))
	info, err := apiPaths.NewRequestInfo(&http.Request{Method: req.Method, URL: &url.URL{Path: path}})
	if err != nil || !info.IsResourceRequest || info.Verb == "proxy" || info.Verb == "watch" {
		return target{}, false
	}
	switch info.Subresource {
	case "proxy", "exec", "attach", "portforward":
		// These are answered by a workload, which can do and say anything.
		return target{}, false
	}
	t := target{
		GroupResource: schema.GroupResource{Group: info.APIGroup, Resource: info.Resource},
		verb:          info.Verb, namespace: info.Namespace, name: info.Name, subresource: info.Subresource,
	}
	if t.GroupResource == (schema.GroupResource{Resource: "namespaces"}) {
		t.namespace = ""
	}
	return t, true
}

// withBody returns a deep copy of a request that sends body.
func withBody(req *http.Request, body []byte) *http.Request {
	out := req.Clone(req.Context())
	out.Body, out.GetBody, out.ContentLength, out.TransferEncoding = nil, nil, int64(len(body)), nil
	out.Header.Del("Content-Length")
	if len(body) > 0 {
		out.Body = io.NopCloser(bytes.NewReader(body))
		// With this the transport resends a request that a closing connection did not process.
		out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	}
	return out
}
