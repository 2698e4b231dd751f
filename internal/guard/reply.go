package guard

import (
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/printable"
	"breakwater.dev/breakwater/internal/status"
)

const (
	// maxStatusBytes bounds an error that is read. A larger one is passed on unread.
	maxStatusBytes = 64 << 10
	// maxText bounds text from a cluster or a caller in a log line or a finding.
	maxText = 1024
)

// statusOf decodes an error reply and leaves it to be read again. It returns
// an empty Status for any other body.
func statusOf(resp *http.Response) metav1.Status {
	var decoded metav1.Status
	if decodeReply(resp, maxStatusBytes, &decoded) != nil {
		return metav1.Status{}
	}
	return decoded
}

// refuse answers a request with an error, and repeats its message as a warning.
func refuse(req *http.Request, refusal metav1.Status, warning string) *http.Response {
	resp := status.Reply(req, refusal)
	status.Warn(resp.Header, warning)
	return resp
}

func warn(resp *http.Response, format string, args ...any) {
	status.Warn(resp.Header, fmt.Sprintf(format, args...))
}

func oneLine(text string) string { return printable.Short(text, maxText) }

func succeeded(resp *http.Response) bool { return resp.StatusCode/100 == 2 }
