package front

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/streaming/pkg/httpstream"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/replay"
	"breakwater.dev/breakwater/internal/status"
)

// All clusters share the copy buffers.
var largeBuffers, smallBuffers = newBufferPool(32 << 10), newBufferPool(4 << 10)

// forwarder sends a request upstream and relays the reply.
type forwarder struct {
	server *url.URL
	// streams carries watches and upgrades.
	replies, streams *httputil.ReverseProxy
	metrics          *metrics
	// draining ends when watches should end.
	draining context.Context
}

// exchange is what is known of one forwarded request.
type exchange struct {
	verb    string
	started time.Time
	// connected says that a connection was found for it, so upstream may have seen it.
	connected atomic.Bool
	// client is nil once the request has been answered.
	client *clientConn
	upload *upload
	// events is the body of a watch.
	events io.ReadCloser
}

type exchangeKey struct{}

func exchangeOf(r *http.Request) *exchange { return r.Context().Value(exchangeKey{}).(*exchange) }

func newForwarder(draining context.Context, config Config, m *metrics) *forwarder {
	f := &forwarder{server: config.Server, metrics: m, draining: draining}
	proxy := func(transport http.RoundTripper) *httputil.ReverseProxy {
		return &httputil.ReverseProxy{
			Rewrite: f.rewrite, Transport: transport, ModifyResponse: f.observe, ErrorHandler: f.fail,
			BufferPool: largeBuffers,
			ErrorLog:   log.New(io.Discard, "", 0), // It reports only cut streams, which the client sees for itself.
		}
	}
	f.replies, f.streams = proxy(config.Guarded), proxy(config.Transport)
	return f
}

func (f *forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e := &exchange{verb: verbOf(r), started: time.Now(), client: clientOf(r.Context())}
	if e.client != nil {
		e.client.unanswered.Add(1)
		defer e.answered()
	}
	ctx := context.WithValue(r.Context(), exchangeKey{}, e)
	if !e.isRead() {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { e.connected.Store(true) }})
	}
	r = r.WithContext(ctx)
	if r.ContentLength != 0 {
		if e.upload = newUpload(w, r); e.upload == nil {
			return
		}
		defer e.upload.abandon()
		r.Body = e.upload
	}
	proxy := f.replies
	if e.verb == verbWatch || e.verb == verbUpgrade {
		proxy = f.streams
	}
	open := f.metrics.open[e.verb]
	open.Inc()
	defer open.Dec()
	w.Header()["Content-Type"] = nil // net/http would guess one for a reply that has none.
	defer func() {
		if e.events != nil {
			e.events.Close()
		}
	}()
	if proxy.ServeHTTP(w, r); e.events != nil {
		f.relayEvents(w, e.events)
	}
}

func (e *exchange) answered() {
	if e.client != nil {
		e.client.unanswered.Add(-1)
		e.client = nil
	}
}

// relayEvents copies a watch. ReverseProxy would hold a buffer and a deeper stack for each of thousands that are idle.
func (f *forwarder) relayEvents(w http.ResponseWriter, events io.ReadCloser) {
	defer context.AfterFunc(f.draining, func() { events.Close() })()
	controller := http.NewResponseController(w)
	err := controller.Flush()
	for buffers := smallBuffers; err == nil; {
		// Over HTTP/2, reading no bytes waits until there are some.
		if _, err = events.Read(nil); err != nil {
			break
		}
		var n int
		buffer := buffers.Get()
		n, err = events.Read(buffer)
		if _, failed := w.Write(buffer[:n]); failed != nil || controller.Flush() != nil {
			panic(http.ErrAbortHandler)
		}
		buffers.Put(buffer)
		if buffers = smallBuffers; n >= 4<<10 {
			buffers = largeBuffers
		}
	}
	// At shutdown a watch ends cleanly, so that its client resumes from the last whole event. Any other cut must look cut.
	if !errors.Is(err, io.EOF) && f.draining.Err() == nil {
		panic(http.ErrAbortHandler)
	}
}

const (
	verbGet     = "get"
	verbWatch   = "watch"
	verbUpgrade = "upgrade"
	verbOther   = "other"
)

func verbs() []string {
	return []string{verbGet, verbWatch, verbUpgrade, "post", "put", "patch", "delete", verbOther}
}

func verbOf(r *http.Request) string {
	switch {
	case isUpgrade(r):
		return verbUpgrade
	case caller.IsWatch(r):
		return verbWatch
	case r.Method == http.MethodGet, r.Method == http.MethodHead:
		return verbGet
	case slices.Contains([]string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}, r.Method):
		return strings.ToLower(r.Method)
	}
	return verbOther
}

// isUpgrade needs both headers, since some proxies put "Connection: upgrade" on every request.
func isUpgrade(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodPost) && r.Header.Get("Upgrade") != "" && httpstream.IsUpgradeRequest(r)
}

func (e *exchange) isRead() bool { return e.verb == verbGet || e.verb == verbWatch }

func (f *forwarder) rewrite(r *httputil.ProxyRequest) {
	r.SetURL(f.server)
	r.Out.URL.RawQuery = r.In.URL.RawQuery // ReverseProxy drops what it cannot parse, such as a semicolon.
	for name := range r.Out.Header {
		// These name the user to a server that trusts the connection.
		if strings.HasPrefix(name, "X-Remote-") {
			delete(r.Out.Header, name)
		}
	}
	// The audit log then shows the caller's address.
	if address, _, err := net.SplitHostPort(r.In.RemoteAddr); err == nil {
		r.Out.Header.Set("X-Forwarded-For", strings.Join(slices.Concat(r.In.Header.Values("X-Forwarded-For"), []string{address}), ", "))
	}
}

func (f *forwarder) observe(response *http.Response) error {
	e := exchangeOf(response.Request)
	f.metrics.forwarded(e, response.StatusCode)
	if (response.StatusCode < http.StatusMultipleChoices || response.StatusCode == http.StatusNotModified) && needsRights(response.Request.URL.Path, f.server) {
		e.client.accept()
	}
	e.answered()
	switch {
	case response.StatusCode >= http.StatusMultipleChoices:
		e.upload.abandon()
	case response.StatusCode == http.StatusSwitchingProtocols:
		return nil
	case e.upload != nil:
		response.Body = replyToUpload{response.Body, e.upload}
	case e.verb == verbWatch:
		e.events, response.Body = response.Body, http.NoBody
	}
	return nil
}

// needsRights is false for the paths that anyone may read, such as /version.
func needsRights(path string, server *url.URL) bool {
	path = strings.TrimPrefix(path, strings.TrimSuffix(server.Path, "/"))
	return strings.HasPrefix(path, "/api") || strings.HasPrefix(path, "/openapi/")
}

// fail answers a request to which the API server has not.
func (f *forwarder) fail(w http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() != nil {
		// The caller has gone, or only closed its half. Returning would send it an empty 200.
		panic(http.ErrAbortHandler)
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	e := exchangeOf(r)
	var refused status.Refusal
	switch {
	case !e.connected.Load(), errors.Is(err, replay.ErrNoCopy), errors.As(err, &ConnectError{}):
		refused = status.Refusal{
			Code: http.StatusServiceUnavailable, Reason: metav1.StatusReasonServiceUnavailable, RetryAfter: 1,
			Cause: "cannot reach the API server: " + err.Error(),
		}
	default:
		refused = status.Refusal{
			Code: http.StatusBadGateway, Reason: metav1.StatusReasonUnknown,
			Cause: "the API server gave no answer, so the request may or may not have taken effect; read the object before you repeat it: " + err.Error(),
		}
	}
	f.metrics.forwarded(e, refused.Code)
	f.metrics.forwardFailures.Inc()
	e.answered()
	e.upload.abandon()
	refused.Write(w, r)
}

type bufferPool struct{ pool sync.Pool }

func newBufferPool(size int) *bufferPool {
	return &bufferPool{pool: sync.Pool{New: func() any { return new(make([]byte, size)) }}}
}

func (p *bufferPool) Get() []byte       { return *p.pool.Get().(*[]byte) }
func (p *bufferPool) Put(buffer []byte) { p.pool.Put(&buffer) }
