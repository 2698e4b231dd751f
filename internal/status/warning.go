package status

import (
	"fmt"
	"net/http"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"breakwater.dev/breakwater/internal/printable"
)

// Clients and proxies bound the size of headers, and kubectl prints each warning.
const (
	maxWarningLength = 1024
	maxNotes         = 8
	maxNoteLength    = 400
)

// Warn adds a Warning header, which kubectl, Helm and client-go show to their users. Any text is safe.
func Warn(header http.Header, text string) {
	const miscellaneousPersistent = 299
	// The only errors are for characters that printable takes out.
	if value, err := utilnet.NewWarningHeader(miscellaneousPersistent, "-", prefix+printable.Short(text, maxWarningLength)); err == nil {
		header.Add("Warning", value)
	}
}

// WarnOfNotes adds a warning for each of the first few notes on a document's APIs, and one that counts the rest.
func WarnOfNotes[Note fmt.Stringer](header http.Header, notes []Note) {
	for _, note := range notes[:min(len(notes), maxNotes)] {
		Warn(header, printable.Short(note.String(), maxNoteLength))
	}
	if more := len(notes) - maxNotes; more > 0 {
		Warn(header, fmt.Sprintf(`%d more APIs have faults that Breakwater works around; "breakwater doctor" names the causes`, more))
	}
}
