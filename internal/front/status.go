package front

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"breakwater.dev/breakwater/internal/source"
)

// Clients and proxies bound the size of headers, and kubectl prints each warning.
const (
	maxWarnings      = 8
	maxWarningLength = 400
)

// refusal is an error of Breakwater's own.
type refusal struct {
	code   int
	reason metav1.StatusReason
	cause  string
	// retryAfter is in seconds. Without it, client-go does not try again.
	retryAfter int
}

func (f refusal) write(w http.ResponseWriter) {
	status := metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: int32(f.code), Reason: f.reason, Message: "Breakwater: " + f.cause,
	}
	if f.retryAfter > 0 {
		status.Details = &metav1.StatusDetails{RetryAfterSeconds: int32(f.retryAfter)}
		w.Header().Set("Retry-After", strconv.Itoa(f.retryAfter))
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(f.code)
	_ = json.NewEncoder(w).Encode(status) // It fails only if the client has gone.
}

func warn(w http.ResponseWriter, text string) {
	text = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
	if len(text) > maxWarningLength {
		text = strings.ToValidUTF8(text[:maxWarningLength], "") + "..."
	}
	const miscellaneousPersistent = 299
	if header, err := utilnet.NewWarningHeader(miscellaneousPersistent, "-", "Breakwater: "+text); err == nil {
		w.Header().Add("Warning", header)
	}
}

func warnOf(w http.ResponseWriter, notes []source.Note) {
	for i, note := range notes {
		if i == maxWarnings {
			warn(w, fmt.Sprintf(`%d more APIs are repaired, remembered or withheld; "breakwater doctor" names the causes`, len(notes)-i))
			return
		}
		warn(w, note.String())
	}
}
