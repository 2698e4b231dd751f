package lists

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/delay"
)

// silence is how long a list or a watch may give nothing before it is suspected of hanging.
const silence = 10 * time.Second

// list forwards one page, and notes how it ends.
func (t *Tracker) list(r *http.Request, list List, position string) (*http.Response, error) {
	p := &pageBody{tracker: t, request: r, list: list, position: position, aggregated: t.config.APIs.MayBeAggregated(list.Resource.GroupVersion())}
	next, inDoubt := http.RoundTripper(t.retry), t.listBegan(r, list)
	if inDoubt {
		next = t.config.Callers // Its errors are not passing ones.
	}
	p.timer = time.AfterFunc(silence, func() { p.wasSilent.Store(true); t.hangs(caller.Of(r), list) })
	response, err := next.RoundTrip(r)
	p.timer.Stop()
	switch {
	case err != nil:
		p.cut()
	case response.StatusCode == http.StatusOK:
		if list.Resource.GroupResource() == crds.GroupResource() && isFromArgoCD(r) {
			t.listedCRDs(caller.Of(r), list.clone())
		}
		p.follow(response, inDoubt)
	case response.StatusCode == http.StatusUnauthorized && !p.aggregated, // The API server does not know the caller.
		// People are refused lists all day. Only Argo CD loses a cluster to that.
		response.StatusCode == http.StatusForbidden && !isFromArgoCD(r),
		response.StatusCode == http.StatusBadRequest && list.Selector != "":
	default:
		retryAfter, _ := delay.AskedBy(response)
		t.listFailed(caller.Of(r), list, response.StatusCode, min(retryAfter, argoFailureLife))
	}
	return response, err
}

// pageBody is one page on its way to the caller. It changes no byte.
type pageBody struct {
	io.ReadCloser
	tracker    *Tracker
	request    *http.Request
	list       List
	position   string
	aggregated bool

	timer             *time.Timer
	wasSilent, wasCut atomic.Bool
	ended             sync.Once
	// copy and inspected are nil unless the page is parsed on its way.
	copy      *io.PipeWriter
	inspected chan struct{}
	// holdsEnd makes the end of the page wait for the inspection.
	holdsEnd bool
}

func (p *pageBody) follow(response *http.Response, inDoubt bool) {
	p.ReadCloser, response.Body = response.Body, p
	// The API server's own lists are well formed, but an extension server's may be anything.
	isJSON := !strings.Contains(p.request.Header.Get("Accept"), "as=") && !strings.Contains(response.Header.Get("Content-Type"), "protobuf")
	if !isJSON || !p.aggregated && !inDoubt {
		return
	}
	content, writer := io.Pipe()
	p.copy, p.inspected = writer, make(chan struct{})
	go p.inspect(content, response.Header.Get("Content-Encoding"))
	// Argo CD syncs as soon as it has the last page, so its Applications must be let go first.
	if p.holdsEnd = inDoubt; inDoubt {
		response.ContentLength = -1
		response.Header.Del("Content-Length")
	}
}

func (p *pageBody) Read(buffer []byte) (int, error) {
	// Only time spent waiting for the API server counts, not time spent writing to a slow caller.
	p.timer.Reset(silence)
	n, err := p.ReadCloser.Read(buffer)
	p.timer.Stop()
	if p.copy != nil && n > 0 {
		_, _ = p.copy.Write(buffer[:n]) // It fails once the inspection has seen enough.
	}
	if err != nil {
		p.ended.Do(func() { p.end(errors.Is(err, io.EOF)) })
	}
	return n, err
}

func (p *pageBody) Close() error {
	p.ended.Do(func() { p.endCopy(false) })
	return p.ReadCloser.Close()
}

func (p *pageBody) end(whole bool) {
	p.endCopy(whole)
	switch {
	case !whole:
		p.cut()
	case p.holdsEnd:
		<-p.inspected
	case p.wasSilent.Load():
		p.tracker.wasOnlySlow(caller.Of(p.request), p.list)
	}
}

func (p *pageBody) endCopy(whole bool) {
	if p.wasCut.Store(!whole); p.copy != nil {
		p.copy.Close()
	}
}

// cut notes a page that did not arrive, unless its caller simply went away.
func (p *pageBody) cut() {
	if p.request.Context().Err() == nil || p.wasSilent.Load() {
		p.tracker.listFailed(caller.Of(p.request), p.list, 0, 0)
	}
}

func (p *pageBody) inspect(content io.ReadCloser, contentEncoding string) {
	defer close(p.inspected)
	page, err := readPage(content, contentEncoding)
	content.Close()
	switch {
	case p.wasCut.Load():
	case err != nil, page.Continue != "" && page.Continue == p.position:
		p.tracker.listFailed(caller.Of(p.request), p.list, http.StatusOK, 0)
	case page.Continue != "":
	case page.ResourceVersion == "" && isFromArgoCD(p.request):
		p.tracker.lacksVersion(caller.Of(p.request), p.list)
	case p.holdsEnd:
		p.tracker.listEnded(p.request.Context(), caller.Of(p.request), p.list.Collection)
	}
}
