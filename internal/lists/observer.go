package lists

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Silence is how long a list may give no bytes before it is suspected of hanging.
const Silence = 10 * time.Second

// Sign is something that a forwarded request showed.
type Sign int

// The signs.
const (
	// Failed: a page had an error status, was cut, or was no list.
	Failed Sign = iota
	// Refused: a page had the status 403.
	Refused
	// Silent: a page has given no bytes for [Silence], and is still open.
	Silent
	// SlowPage: a page that was Silent has arrived whole.
	SlowPage
	// NoVersion: a list has no resourceVersion to start a watch from.
	NoVersion
	// Watched: the caller has started a watch.
	Watched
)

// Witness is told what the [Observer] sees. Its methods must not block.
type Witness interface {
	// Offers reports whether discovery offers the resource, and whether a backend serves it.
	Offers(schema.GroupVersionResource) (offered, aggregated bool)
	// Passed is called for each request, whose credentials could repeat a list that failed earlier.
	Passed(*http.Request)
	Saw(*http.Request, List, Sign)
}

// Observer is a transport that reads the outcome of lists. It changes, holds back and slows neither request nor reply.
type Observer struct {
	Server  *url.URL
	Witness Witness
	Next    http.RoundTripper
}

// RoundTrip implements [http.RoundTripper].
func (o *Observer) RoundTrip(r *http.Request) (*http.Response, error) {
	o.Witness.Passed(r)
	collection, found := collectionOf(r, strings.TrimSuffix(o.Server.Path, "/"))
	if !found {
		return o.Next.RoundTrip(r)
	}
	offered, aggregated := o.Witness.Offers(collection.Resource)
	query := r.URL.Query()
	limit, plain := plainLimit(query)
	saw := func(sign Sign) { o.Witness.Saw(r, List{Collection: collection.clone(), Limit: limit}, sign) }
	if offered && plain {
		return o.follow(r, &pageWatch{saw: saw, asked: query.Get("continue"), aggregated: aggregated})
	}
	response, err := o.Next.RoundTrip(r)
	if offered && err == nil && response.StatusCode == http.StatusOK && query.Has("watch") {
		saw(Watched)
	}
	return response, err
}

func (o *Observer) follow(r *http.Request, w *pageWatch) (*http.Response, error) {
	w.silence = time.AfterFunc(Silence, func() { w.silent.Store(true); w.saw(Silent) })
	response, err := o.Next.RoundTrip(r)
	w.silence.Stop()
	switch {
	case err != nil:
		if r.Context().Err() == nil {
			w.saw(Failed)
		}
	case response.StatusCode == http.StatusForbidden:
		w.saw(Refused)
	case response.StatusCode == http.StatusUnauthorized && !w.aggregated: // The API server does not know the caller.
	case response.StatusCode != http.StatusOK:
		w.saw(Failed)
	default:
		w.ReadCloser, w.request, response.Body = response.Body, r, w
		// The API server's own lists are well formed. A backend's may be anything, unless the caller asked for another form.
		if w.aggregated && !strings.Contains(r.Header.Get("Accept"), "as=") && !strings.Contains(response.Header.Get("Content-Type"), "protobuf") {
			w.copy = newSideCopy()
			go w.inspect(response.Header.Get("Content-Encoding"))
		}
	}
	return response, err
}

// pageWatch is the body of one page, on its way to the caller.
type pageWatch struct {
	io.ReadCloser
	request    *http.Request
	saw        func(Sign)
	asked      string
	aggregated bool
	silence    *time.Timer
	silent     atomic.Bool
	copy       *sideCopy
	ended      sync.Once
}

func (w *pageWatch) Read(p []byte) (int, error) {
	// Only time spent waiting for the API server counts, not time spent writing to a slow caller.
	w.silence.Reset(Silence)
	n, err := w.ReadCloser.Read(p)
	w.silence.Stop()
	w.copy.write(p[:n])
	if err != nil {
		w.ended.Do(func() { w.end(err) })
	}
	return n, err
}

func (w *pageWatch) end(err error) {
	whole := errors.Is(err, io.EOF)
	w.copy.end(whole)
	switch {
	case !whole && w.request.Context().Err() == nil:
		w.saw(Failed)
	case whole && w.silent.Load():
		w.saw(SlowPage)
	}
}

func (w *pageWatch) Close() error {
	w.ended.Do(func() { w.copy.end(false) })
	return w.ReadCloser.Close()
}

func (w *pageWatch) inspect(contentEncoding string) {
	p, err := readPage(w.copy, contentEncoding)
	switch gaveUp := w.copy.discard(); {
	case gaveUp:
	case err != nil, p.Continue != "" && p.Continue == w.asked:
		w.saw(Failed)
	case p.Continue == "" && p.ResourceVersion == "":
		w.saw(NoVersion)
	}
}
