// Package reply is the contract between package front and the packages that hold documents.
package reply

import (
	"context"
	"errors"
	"net/http"
	"time"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/source"
)

// Patience is how long a request waits for an upstream check before an earlier answer is used.
const Patience = 2 * time.Second

// ErrNoDocument says that upstream has no such document, and should say so itself.
var ErrNoDocument = errors.New("upstream has no such document")

// ErrSlow, as the cause of a lookup's context, asks for the last good document.
var ErrSlow = errors.New("the check is taking too long")

// Kind names a class of documents in metrics.
type Kind string

// The kinds.
const (
	Discovery Kind = "discovery"
	OpenAPIV2 Kind = "openapi_v2"
	OpenAPIV3 Kind = "openapi_v3"
)

// Reply is a document, or a redirect to one.
type Reply struct {
	Document *cache.Document
	Location string
	// FromAPIServer says that the API server's document came before Breakwater's own.
	FromAPIServer bool
	// Immutable says that the request's URL names these very bytes.
	Immutable bool
	// Unconfirmed is why upstream did not confirm the document for this request, or nil.
	Unconfirmed error
	// Confirmed is when upstream last did.
	Confirmed time.Time
	// Notes say where the document differs from upstream's.
	Notes []source.Note
}

// Lookup finds the reply to one request. After an error the request is forwarded.
type Lookup func(context.Context) (Reply, error)

// Router returns a nil Lookup unless r asks for a document, in a form that Breakwater keeps.
type Router func(r *http.Request) (Kind, Lookup)
