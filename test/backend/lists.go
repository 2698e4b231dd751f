package backend

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ListFault says which lists go wrong, and how. The zero value is no fault.
type ListFault struct {
	// Status is that of a failing page. It defaults to 200, which suits the bodies that break.
	Status int
	Body   ListBody
	// Delay comes before a failing page's answer.
	Delay time.Duration

	// Page is the first page to fail, counted from 1. See Backend.Fill.
	Page int
	// MinLimit spares the lists that ask for smaller pages.
	MinLimit int
	// Times ends the fault after that many failures. With 0 it lasts.
	Times int
	// Watches makes new watches fail too.
	Watches bool
}

// ListBody is what a failing page holds.
type ListBody string

const (
	// StatusBody is a Kubernetes Status that says "the backend's database is down".
	StatusBody ListBody = ""
	// EmptyBody is no bytes at all.
	EmptyBody ListBody = "empty"
	// HTMLBody is a gateway's error page.
	HTMLBody ListBody = "html"
	// CutBody is the first half of the real page, and then a reset.
	CutBody ListBody = "cut"
	// ShortBody is the first half of the real page, and then a clean end.
	ShortBody ListBody = "short"
	// HangingBody is the first half of the real page. The rest comes when the fault is lifted.
	HangingBody ListBody = "hanging"
	// NoAnswer sends not even a status until the fault is lifted.
	NoAnswer ListBody = "no-answer"
	// HangUp resets the request before any status.
	HangUp ListBody = "hang-up"
	// NoResourceVersion is the real page without a resourceVersion, from which no watch can start. It ignores the other fields.
	NoResourceVersion ListBody = "no-resource-version"
)

// The common faults.
var (
	ListsWork        = ListFault{}
	ListsFail        = ListFault{Status: http.StatusInternalServerError, Watches: true}
	ListsHang        = ListFault{Body: NoAnswer, Watches: true}
	ListsUnversioned = ListFault{Body: NoResourceVersion}
)

// DiscoveryFault is how /apis/G/V goes wrong for clients. The API server's own health check and
// aggregated discovery are spared, so the APIService stays available. The zero value is no fault.
type DiscoveryFault struct {
	// Status replaces the document, unless it is 0.
	Status int
	Delay  time.Duration
	// Times ends the fault after that many requests. With 0 it lasts.
	Times int
}

// injected is a fault in force.
type injected[Fault any] struct {
	fault  Fault
	fired  atomic.Int64
	lifted chan struct{}
}

func inject[Fault any](slot *atomic.Pointer[injected[Fault]], fault Fault) {
	if old := slot.Swap(&injected[Fault]{fault: fault, lifted: make(chan struct{})}); old != nil {
		close(old.lifted)
	}
}

// fire counts one failure, unless there have been times of them.
func (i *injected[Fault]) fire(times int) bool {
	for {
		fired := i.fired.Load()
		if times > 0 && fired >= int64(times) {
			return false
		}
		if i.fired.CompareAndSwap(fired, fired+1) {
			return true
		}
	}
}

// hold waits until done, which may be nil, or until the fault is lifted. It drops a request whose caller leaves.
func (i *injected[Fault]) hold(r *http.Request, done <-chan time.Time) {
	select {
	case <-done:
	case <-i.lifted:
	case <-r.Context().Done():
		panic(http.ErrAbortHandler)
	}
}

// SetListFault changes how lists are answered, and lets those go on that the last fault held. Discovery stays healthy.
func (b *Backend) SetListFault(fault ListFault) {
	b.store.unversioned.Store(fault.Body == NoResourceVersion)
	inject(&b.lists, fault)
}

// ListFailures returns how many requests the present list fault has hit.
func (b *Backend) ListFailures() int { return int(b.lists.Load().fired.Load()) }

// SetDiscoveryFault changes how /apis/G/V is answered.
func (b *Backend) SetDiscoveryFault(fault DiscoveryFault) { inject(&b.discovery, fault) }

// DiscoveryFailures returns how many requests the present discovery fault has hit.
func (b *Backend) DiscoveryFailures() int { return int(b.discovery.Load().fired.Load()) }

func (b *Backend) serveDiscovery(w http.ResponseWriter, r *http.Request) {
	current := b.discovery.Load()
	if fault := current.fault; fault != (DiscoveryFault{}) && r.Header.Get("X-Remote-User") != "system:kube-aggregator" && current.fire(fault.Times) {
		current.hold(r, time.After(fault.Delay))
		if fault.Status != 0 {
			writeFailure(w, fault.Status)
			return
		}
	}
	b.api.ServeHTTP(w, r)
}

func (f ListFault) hits(r *http.Request) bool {
	query := r.URL.Query()
	if f == ListsWork || f.Body == NoResourceVersion {
		return false
	}
	if watch, _ := strconv.ParseBool(query.Get("watch")); watch {
		return f.Watches
	}
	page, _ := parseContinue(query.Get("continue"))
	limit, _ := strconv.Atoi(query.Get("limit"))
	return page >= f.Page && (limit == 0 || limit >= f.MinLimit)
}

func (b *Backend) serveList(w http.ResponseWriter, r *http.Request) {
	current := b.lists.Load()
	fault := current.fault
	if !fault.hits(r) || !current.fire(fault.Times) {
		b.api.ServeHTTP(w, r)
		return
	}
	current.hold(r, time.After(fault.Delay))
	status := cmp.Or(fault.Status, http.StatusOK)
	switch fault.Body {
	case EmptyBody:
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
	case HTMLBody:
		w.Header().Set("Content-Type", "text/html")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, "<html><body><h1>Something went wrong</h1></body></html>\n")
	case CutBody, ShortBody, HangingBody:
		rest := b.sendHalf(w, r, status)
		if fault.Body == CutBody {
			panic(http.ErrAbortHandler)
		}
		if fault.Body == HangingBody {
			current.hold(r, nil)
			_, _ = w.Write(rest)
		}
	case NoAnswer:
		current.hold(r, nil)
		b.serveList(w, r)
	case HangUp:
		panic(http.ErrAbortHandler)
	default:
		writeFailure(w, status)
	}
}

// sendHalf sends the first half of the real page, and returns the second.
func (b *Backend) sendHalf(w http.ResponseWriter, r *http.Request, status int) []byte {
	plain := r.Clone(r.Context())
	plain.Header.Del("Accept-Encoding")
	query := plain.URL.Query()
	query.Del("watch")
	plain.URL.RawQuery = query.Encode()
	page := httptest.NewRecorder()
	b.api.ServeHTTP(page, plain)

	w.Header().Set("Content-Type", page.Header().Get("Content-Type"))
	w.WriteHeader(status)
	_, _ = w.Write(page.Body.Next(page.Body.Len() / 2))
	_ = http.NewResponseController(w).Flush() // fails only if the caller has gone
	return page.Body.Bytes()
}

func writeFailure(w http.ResponseWriter, code int) {
	status := apierrors.NewGenericServerResponse(code, http.MethodGet, schema.GroupResource{}, "", "", 0, false).ErrStatus
	status.TypeMeta, status.Message, status.Details = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, "the backend's database is down", nil
	if code == http.StatusGone {
		status.Reason = metav1.StatusReasonExpired
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(status) // fails only if the caller has gone
}
