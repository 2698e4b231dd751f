package source

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ListOutcome says how a caller's lists of one resource have ended.
type ListOutcome string

// The outcomes.
const (
	// ListFails: the list does not reach its last page, so Breakwater works around the resource for that caller.
	ListFails ListOutcome = "fails"
	// ListForbidden: the cluster's RBAC refuses the list. Nothing is hidden.
	ListForbidden ListOutcome = "forbidden"
	// ListUnwatchable: the list works, and has no resourceVersion to start a watch from.
	ListUnwatchable ListOutcome = "unwatchable"
	// ListRecovered: a resource that was withheld or remembered works again. The report ends
	// a few minutes after the agent watches it again, or after an hour if it does not.
	ListRecovered ListOutcome = "recovered"
)

// ListReport is what forwarded lists have shown of one resource, for one caller.
type ListReport struct {
	Resource schema.GroupVersionResource
	// Namespace is empty for a list of all namespaces.
	Namespace string
	// Account is the caller's user name, if it is known, and Program is the start of its user agent. Both may hold any text.
	Account, Program string

	Outcome ListOutcome
	// Cause is ConversionWebhook, Unavailable or ListsFail.
	Cause Cause
	// Error is the API server's own message. It can name objects, so it is for findings and not for other callers.
	Error string
	// Since is when the outcome began.
	Since time.Time
	// WatchedAgain says, for ListRecovered, that the caller has listed or watched the resource since.
	WatchedAgain bool
}
