package diagnose

import "time"

// Observed is what the write guards and the watches have seen lately. Whoever fills it applies
// the thresholds and drops old entries: each entry becomes a finding.
type Observed struct {
	WebhookFailures []WebhookFailure
	KeptDeletes     []KeptDelete
	Loops           []WriteLoop
	Churn           []CRDChurn
}

// CRDChurn is a CRD that keeps changing.
type CRDChurn struct {
	Name string
	// Changes were seen between First and Last. Those within one second count as one.
	Changes     int
	First, Last time.Time
	// Managers are the field managers that made them, as far as they are known.
	Managers []string
}

// WebhookFailure is a run of calls that the API server could not make to one
// admission webhook.
type WebhookFailure struct {
	// Webhook is the name in the API server's `failed calling webhook "NAME"`.
	Webhook string
	// Failures counts failed calls between First and Last.
	Failures    int
	First, Last time.Time
	// Cause is the API server's text for the last failure.
	Cause string
}

// KeptDelete is an attempt to delete an object that is marked
// helm.sh/resource-policy: keep.
type KeptDelete struct {
	Object Object
	// Hook is the annotation that makes the object a hook, as "key: value", if it has one.
	Hook string
	// Denied is true if the last attempt was refused, and false if it was forwarded.
	Denied bool
	Count  int
	Last   time.Time
	// Client is the caller's User-Agent.
	Client string
}

// WriteLoop is an object that is rewritten without end.
type WriteLoop struct {
	Object Object
	// Rate is in writes a second.
	Rate float64
	// Managers are the field managers that take turns, as far as they are known.
	Managers []string
	// Fields are the paths that alternate, as far as they are known.
	Fields []string
	// Damped is true if a caller in this loop is being answered with 429.
	Damped bool
}
