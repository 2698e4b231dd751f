package source

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ListOutcome says how a caller's lists of one resource have ended.
type ListOutcome string

// The outcomes.
const (
	// ListFails: the list does not reach its last page.
	ListFails ListOutcome = "fails"
	// ListForbidden: the cluster's RBAC refuses the list. Nothing is hidden.
	ListForbidden ListOutcome = "forbidden"
	// ListUnwatchable: the list works, and no watch can follow it.
	ListUnwatchable ListOutcome = "unwatchable"
	// ListRecovered: a withheld resource works again, and Argo CD is late to watch it.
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
	// Cause is ConversionWebhook or ListsFail.
	Cause Cause
	// Error is the API server's own message. It can name objects, so it is for findings and not for other callers.
	Error string
	// Since is when the outcome began.
	Since time.Time

	// Withheld says that discovery keeps the caller from this list, and Blinds that it then sees none of the objects.
	Withheld, Blinds bool
	// StaleCache says that a running controller has the kind cached, and keeps failing to follow it.
	StaleCache bool
	// Obstacle is why the kind was not withheld from a load that failed on it.
	Obstacle string
}
