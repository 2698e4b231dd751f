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

	"breakwater.dev/breakwater/internal/budget"
	"breakwater.dev/breakwater/internal/replay"
	"breakwater.dev/breakwater/internal/status"
)

// A watch holds its copy buffer for as long as it lasts, and there are thousands.
const (
	replyBufferSize = 32 << 10
	watchBufferSize = 4 << 10
)

// All clusters share the buffers.
var replyBuffers, watchBuffers = newBufferPool(replyBufferSize), newBufferPool(watchBufferSize)

// forwarder sends a request upstream and relays the reply.
type forwarder struct {
	server                     *url.URL
	replies, watches, upgrades *httputil.ReverseProxy
	metrics                    *metrics
	// draining ends when watches should end.
	draining context.Context
}

// exchange is what is known of one forwarded request.
type exchange struct {
	verb    string
	started time.Time
	// connected says that a connection was found for it, so upstream may have seen it.
	connected atomic.Bool
}

type exchangeKey struct{}

func exchangeOf(r *http.Request) *exchange { return r.Context().Value(exchangeKey{}).(*exchange) }

func newForwarder(draining context.Context, config Config, m *metrics) *forwarder {
	f := &forwarder{server: config.Server, metrics: m, draining: draining}
	proxy := func(transport http.RoundTripper, buffers *bufferPool) *httputil.ReverseProxy {
		return &httputil.ReverseProxy{
			Rewrite: f.rewrite, Transport: transport, ModifyResponse: f.observe, ErrorHandler: f.fail,
			BufferPool: buffers,
			ErrorLog:   log.New(io.Discard, "", 0), // It reports only cut streams, which the client sees for itself.
		}
	}
	f.replies, f.watches, f.upgrades = proxy(config.Guarded, replyBuffers), proxy(config.Transport, watchBuffers), proxy(config.Transport, replyBuffers)
	f.watches.FlushInterval = -1
	return f
}

func (f *forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e := &exchange{verb: verbOf(r), started: time.Now()}
	ctx := context.WithValue(r.Context(), exchangeKey{}, e)
	if !e.isRead() {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { e.connected.Store(true) }})
	}
	proxy := f.replies
	switch e.verb {
	case verbWatch:
		proxy = f.watches
	case verbUpgrade:
		proxy = f.upgrades
	}
	open := f.metrics.open[e.verb]
	open.Inc()
	defer open.Dec()
	w.Header()["Content-Type"] = nil // net/http would guess one for a reply that has none.
	proxy.ServeHTTP(w, r.WithContext(ctx))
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
	case r.Method == http.MethodGet && isWatch(r.URL):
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

// isWatch reads the parameter as the API server does, for which any value but two means true.
func isWatch(u *url.URL) bool {
	if !strings.Contains(u.RawQuery, "watch") {
		return false
	}
	values := u.Query()["watch"]
	return len(values) > 0 && values[0] != "0" && !strings.EqualFold(values[0], "false")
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
	if e.verb == verbWatch && response.StatusCode == http.StatusOK {
		body := response.Body
		response.Body = &drainedBody{ReadCloser: body, draining: f.draining, release: context.AfterFunc(f.draining, func() { body.Close() })}
	}
	client := clientRequestOf(response.Request)
	if client == nil || response.StatusCode == http.StatusSwitchingProtocols {
		return nil
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		client.upload.abandon()
	}
	if fitsOneBuffer := response.ContentLength >= 0 && response.ContentLength <= replyBufferSize; fitsOneBuffer && client.upload == nil {
		return nil
	}
	loss := lossIfCut(response.Request)
	if e.verb == verbWatch {
		loss = budget.Retry // The API server ends a watch that falls behind, too, and its client resumes.
	}
	response.Body = &relayedReply{source: response.Body, request: client, loss: loss}
	return nil
}

// drainedBody ends a watch cleanly at shutdown, so that its client resumes from
// the last whole event. Any other cut must look cut, and does.
type drainedBody struct {
	io.ReadCloser
	draining context.Context
	release  func() bool
}

func (b *drainedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && b.draining.Err() != nil {
		err = io.EOF
	}
	return n, err
}

func (b *drainedBody) Close() error {
	b.release()
	return b.ReadCloser.Close()
}

// fail answers a request to which the API server has not.
func (f *forwarder) fail(w http.ResponseWriter, r *http.Request, err error) {
	if cause := context.Cause(r.Context()); errors.Is(cause, errOverBudget) {
		err = cause
	} else if cause != nil && !errors.Is(err, errOverBudget) {
		// The caller has gone, or only closed its half. Returning would send it an empty 200.
		panic(http.ErrAbortHandler)
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	e, overBudget := exchangeOf(r), errors.Is(err, errOverBudget)
	var refused status.Refusal
	switch {
	case overBudget && (!e.connected.Load() || clientRequestOf(r).upload.hadNoEffect()):
		refused = tooManyRequests()
	case !e.connected.Load(), errors.Is(err, replay.ErrNoCopy):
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
	if !overBudget {
		f.metrics.forwardFailures.Inc()
	} else if r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close") // The deadline that stopped the upload has spoilt the connection.
	}
	if client := clientRequestOf(r); client != nil {
		client.upload.abandon()
	}
	refused.Write(w, r)
}

type bufferPool struct{ pool sync.Pool }

func newBufferPool(size int) *bufferPool {
	return &bufferPool{pool: sync.Pool{New: func() any { return new(make([]byte, size)) }}}
}

func (p *bufferPool) Get() []byte       { return *p.pool.Get().(*[]byte) }
func (p *bufferPool) Put(buffer []byte) { p.pool.Put(&buffer) }
