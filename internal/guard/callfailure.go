package guard

import (
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// callFailure is upstream's report that it could not call a webhook.
type callFailure struct {
	webhook, cause string
	// transient is false if the webhook answered, though badly, or is misconfigured.
	// A malformed answer may have been meant as a denial.
	transient bool
}

// parseCallFailure returns nil for any other error. A webhook chooses the code,
// the reason and the details of its denial, but upstream always begins the message
// with `admission webhook "NAME" denied the request`, so only the beginning is trusted.
func parseCallFailure(status metav1.Status) *callFailure {
	rest, ok := strings.CutPrefix(status.Message, "Internal error occurred: failed calling webhook ")
	if !ok || status.Reason != metav1.StatusReasonInternalError {
		return nil
	}
	quoted, err := strconv.QuotedPrefix(rest)
	if err != nil {
		return nil
	}
	webhook, err := strconv.Unquote(quoted)
	if err != nil {
		return nil
	}
	cause := strings.TrimLeft(rest[len(quoted):], ":; ")
	return &callFailure{webhook: printable(webhook), cause: printable(cause), transient: strings.HasPrefix(cause, "failed to call webhook: ")}
}
