package guard

import (
	"slices"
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
	webhook, _ := strconv.Unquote(quoted) // QuotedPrefix has checked it.
	cause := strings.TrimLeft(rest[len(quoted):], ":; ")
	return &callFailure{webhook: oneLine(webhook), cause: oneLine(cause), transient: isTransient(cause)}
}

// isTransient looks past "failed to call webhook", which upstream also says
// of a webhook that answered with an HTTP refusal or with what does not decode.
func isTransient(cause string) bool {
	detail, called := strings.CutPrefix(cause, "failed to call webhook: ")
	return called && slices.ContainsFunc([]string{
		`Post "`,
		"stream error when reading response body",
		"unexpected error when reading response body",
		// These are 503 and 504, as from a mesh's proxy with no pod behind it.
		"the server is currently unable to handle the request",
		"the server was unable to return a response in the time allotted",
	}, func(wording string) bool { return strings.HasPrefix(detail, wording) })
}
