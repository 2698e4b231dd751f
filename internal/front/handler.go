package front

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/access"
	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/internal/status"
)

const (
	// defaultClientTimeout is what client-go allows for a document.
	defaultClientTimeout = 32 * time.Second
	// forwardingTime is left for a request that is forwarded after all. The API server has encoded the document by then, for the race.
	forwardingTime = 4 * time.Second
	// documentWriteTimeout bounds how long a slow reader keeps an old document alive.
	documentWriteTimeout = 5 * time.Minute
	// maxDocumentPath is above the longest group and version, and bounds the size of a remembered decision.
	maxDocumentPath = 400
)

// Config is what a Handler needs for one upstream.
type Config struct {
	Server *url.URL
	// Transport carries watches and upgrades. Guarded wraps it, and carries all other requests.
	Transport, Guarded http.RoundTripper
	Access             *access.Checker
	Route              reply.Router
	// Grace is the greatest age of a document that upstream has not confirmed.
	Grace   time.Duration
	Metrics prometheus.Registerer
}

// Handler answers every request to the front.
type Handler struct {
	config     Config
	forwarder  *forwarder
	metrics    *metrics
	endWatches context.CancelFunc
}

// NewHandler returns a Handler for one upstream.
func NewHandler(config Config) *Handler {
	draining, endWatches := context.WithCancel(context.Background())
	m := newMetrics(config.Metrics)
	return &Handler{config: config, forwarder: newForwarder(draining, config, m), metrics: m, endWatches: endWatches}
}

// EndWatches ends the watches that are being forwarded, which would otherwise outlast any shutdown.
func (h *Handler) EndWatches() { h.endWatches() }

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if hasOnlyCertificate(r) {
		const cause = "a client certificate does not reach the API server through Breakwater; use a bearer token, such as one from \"kubectl create token\""
		status.Warn(w.Header(), cause) // client-go drops the body of a failed discovery request, and prints warnings.
		status.Refusal{Code: http.StatusUnauthorized, Reason: metav1.StatusReasonUnauthorized, Cause: cause}.Write(w, r)
		return
	}
	// A CONNECT to a path is for the API server, which passes it to a pod or a Service.
	if r.Method == http.MethodConnect && r.URL.Path == "" {
		status.Refusal{Code: http.StatusMethodNotAllowed, Reason: metav1.StatusReasonMethodNotAllowed, Cause: "CONNECT belongs on the port given by --proxy-port"}.Write(w, r)
		return
	}
	if (r.Method == http.MethodGet || r.Method == http.MethodHead) && !isUpgrade(r) && len(r.URL.Path) <= maxDocumentPath {
		if kind, lookUp := h.config.Route(r); lookUp != nil {
			h.metrics.documents.WithLabelValues(string(kind), h.serveDocument(w, r, kind, h.forClient(r, kind, lookUp))).Inc()
			return
		}
	}
	h.forwarder.ServeHTTP(w, r)
}

// hasOnlyCertificate spots a caller whom upstream would take for anonymous, to its great confusion.
func hasOnlyCertificate(r *http.Request) bool {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 || r.Header.Get("Authorization") != "" || caller.HasCertificate(r) {
		return false
	}
	return !strings.Contains(strings.Join(r.Header.Values("Sec-Websocket-Protocol"), ","), "bearer.authorization.k8s.io.")
}

// The results of a request for a document.
const (
	resultCurrent   = "current"
	resultStale     = "stale"
	resultForwarded = "forwarded"
	// resultUnavailable is forwarded too, to an API server that has not answered the access check.
	resultUnavailable = "unavailable"
)

// serveDocument refuses nothing. Whenever it is in doubt, the API server gets the request.
func (h *Handler) serveDocument(w http.ResponseWriter, r *http.Request, kind reply.Kind, lookUp reply.Lookup) (result string) {
	timeout := clientTimeout(r)
	ctx, cancel := context.WithTimeout(r.Context(), max(timeout-forwardingTime, timeout/2))
	defer cancel()

	// The lookup races the API server for its document. Nothing races the access check, so that leaves the API server more time.
	checking, stopChecking := context.WithTimeout(ctx, timeout/2)
	verdict, unreviewed := h.config.Access.Check(checking, r)
	stopChecking()
	err := unreviewed
	if verdict == access.Graced {
		// The access check may have used up the request's patience already.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, reply.Patience/4, reply.ErrSlow)
		defer cancel()
	}
	if verdict == access.Allowed || verdict == access.Graced {
		var answer reply.Reply
		if answer, err = lookUp(ctx); err == nil && answer.Unconfirmed != nil && time.Since(answer.Confirmed) > h.config.Grace {
			err = fmt.Errorf("the last good one is older than --access-grace: %w", answer.Unconfirmed)
		}
		if err == nil {
			return h.writeDocument(w, r, kind, answer, unreviewed)
		}
	}
	if errors.Is(err, reply.ErrNoDocument) {
		h.config.Access.Forget(r)
	} else if err != nil {
		klog.FromContext(ctx).V(2).Info("Forwarding a request for a document", "path", r.URL.Path, "cause", err)
	}
	h.forwarder.ServeHTTP(w, r)
	if unreviewed != nil {
		return resultUnavailable
	}
	return resultForwarded
}

func (h *Handler) writeDocument(w http.ResponseWriter, r *http.Request, kind reply.Kind, answer reply.Reply, unreviewed error) (result string) {
	result = resultCurrent
	if answer.FromAPIServer {
		result = resultForwarded
	}
	if answer.Unconfirmed != nil {
		result = resultStale
		h.metrics.stale.WithLabelValues(string(kind)).Inc()
		status.Warn(w.Header(), fmt.Sprintf("this document may be stale, as it was last confirmed at %s: %v", answer.Confirmed.UTC().Format(time.RFC3339), answer.Unconfirmed))
	} else if unreviewed != nil {
		status.Warn(w.Header(), fmt.Sprintf("access rests on an earlier decision: %v", unreviewed))
	}
	status.WarnOfNotes(w.Header(), answer.Notes)

	header := w.Header()
	header.Set("Vary", "Accept, User-Agent") // Argo CD gets forms of its own.
	header.Set("Cache-Control", "no-cache, private")
	if answer.Location != "" {
		http.Redirect(w, r, answer.Location, http.StatusMovedPermanently)
		return result
	}
	if answer.Immutable {
		header.Set("Cache-Control", "public, immutable")
		header.Set("Expires", time.Now().AddDate(1, 0, 0).UTC().Format(http.TimeFormat))
	}
	// net/http lifts the deadline when the request ends. Without one the reply is still right.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(documentWriteTimeout))
	sendDocument(w, r, answer.Document)
	return result
}

func clientTimeout(r *http.Request) time.Duration {
	if timeout, err := time.ParseDuration(r.URL.Query().Get("timeout")); err == nil && timeout > 0 {
		return min(timeout, 5*time.Minute)
	}
	return defaultClientTimeout
}
