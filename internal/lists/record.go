package lists

import (
	"context"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/caller"
)

// WaitMarker is in every refusal to read an object of a withheld kind, and so in its Application's
// conditions. The admission policy that holds the Application looks for it there.
const WaitMarker = "Breakwater: this Application waits for"

// Client is whoever sends a request, across changes of its token. Both fields may hold any text.
type Client struct {
	// Account is empty if the credentials do not say.
	Account string `json:"account,omitempty"`
	Program string `json:"program"`
}

func clientOf(who caller.Caller) Client { return Client{Account: who.Account(), Program: who.Program} }

func isFromArgoCD(r *http.Request) bool { return caller.IsArgoCD(caller.ProgramOf(r)) }

// Withheld is a kind that one client is kept from listing. It is stored as JSON, and names no object.
type Withheld struct {
	Client
	Group     string `json:"group,omitempty"`
	Version   string `json:"version"`
	Resource  string `json:"resource"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Selector  string `json:"selector,omitempty"`
	Limit     int64  `json:"limit,omitempty"`

	// Cause says how the list fails, and Conversion that a conversion webhook does.
	Cause      string `json:"cause"`
	Conversion bool   `json:"conversion,omitempty"`
	// StoredVersion is set if the client lists that version instead, and so still sees the objects.
	StoredVersion string `json:"storedVersion,omitempty"`
	// MayDeploy says that Applications with this kind go on syncing. Only their deletion waits.
	MayDeploy bool `json:"mayDeploy,omitempty"`

	// WorksSince is set once the list works again. Discovery then offers it, and the client has yet to list it.
	WorksSince time.Time `json:"worksSince,omitzero"`
	// ClientSeen is when a replica last had a request or an open watch of the client's.
	ClientSeen time.Time `json:"clientSeen"`
}

// Blinds reports whether the client cannot see the kind's objects.
func (w Withheld) Blinds() bool { return w.StoredVersion == "" }

// GroupKind returns the kind as Applications name it.
func (w Withheld) GroupKind() schema.GroupKind { return schema.GroupKind{Group: w.Group, Kind: w.Kind} }

func (w Withheld) resource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: w.Group, Version: w.Version, Resource: w.Resource}
}

func (w Withheld) list() List {
	return List{Collection: Collection{Resource: w.resource(), Namespace: w.Namespace}, Limit: w.Limit, Selector: w.Selector}
}

func (w Withheld) key() key { return key{Client: w.Client, Collection: w.list().Collection} }

// Record holds one cluster's withheld kinds, for all replicas and across restarts.
// While a kind that blinds its client is in it, no Application with objects of that kind can be deleted.
type Record interface {
	// Kinds makes no request. It waits only while the record is first being read. The caller must not change the result.
	Kinds(context.Context) []Withheld
	// Update may call edit more than once, each time with a copy of the latest kinds.
	Update(ctx context.Context, edit func([]Withheld) []Withheld) error
	// CheckHold returns why Applications could not be made to wait, or nil.
	CheckHold(context.Context) error
	// CheckIdle returns an error if an Application with objects of the kind is already being deleted or synced.
	CheckIdle(context.Context, schema.GroupKind) error
}
