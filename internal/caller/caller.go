// Package caller says who sent a request, and lets Breakwater ask the API server
// something as that same caller. It verifies nothing: the API server does that.
package caller

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"net/http"
	"slices"
	"strings"
)

// ID stands for one set of credentials, and does not reveal them.
type ID [sha256.Size]byte

// Caller is one sender of requests. It holds credentials, so it must not outlive the work that a request started.
type Caller struct {
	ID ID
	// Program is the first word of the user agent, such as "kubectl". The caller chooses it, so it grants nothing.
	Program string

	credentials http.Header
	certificate *Certificate
}

// Of returns the sender of r.
func Of(r *http.Request) Caller {
	c := Caller{ID: IDOf(r), Program: ProgramOf(r), credentials: http.Header{}, certificate: certificateOf(r.Context())}
	for name, values := range r.Header {
		if isCredential(name) {
			c.credentials[name] = slices.Clone(values)
		}
	}
	return c
}

// IDOf returns the ID of r's sender. It is cheaper than [Of].
func IDOf(r *http.Request) ID {
	names := make([]string, 0, 4)
	for name := range r.Header {
		if isCredential(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	var text []byte
	for _, name := range names {
		for _, value := range r.Header[name] {
			// A name holds no colon, and the length keeps one value from posing as several.
			text = append(append(text, name...), ':')
			text = append(binary.AppendUvarint(text, uint64(len(value))), value...)
		}
	}
	if certificate := certificateOf(r.Context()); certificate != nil {
		text = append(append(text, ':'), certificate.Fingerprint[:]...)
	}
	return sha256.Sum256(text)
}

// isCredential reports whether the API server reads a header to decide who is asking.
func isCredential(name string) bool {
	return name == "Authorization" || strings.HasPrefix(name, "Impersonate-")
}

// ProgramOf returns the first word of r's user agent.
func ProgramOf(r *http.Request) string {
	const longest = 64
	agent := r.UserAgent()
	if end := strings.IndexAny(agent, "/ "); end >= 0 {
		agent = agent[:end]
	}
	return strings.Clone(agent[:min(len(agent), longest)])
}

// IsArgoCD reports whether a program is one of Argo CD's.
func IsArgoCD(program string) bool { return strings.HasPrefix(program, "argocd") }

// IsWatch reads the parameter as the API server does, for which any value but two means true.
func IsWatch(r *http.Request) bool {
	if r.Method != http.MethodGet || !strings.Contains(r.URL.RawQuery, "watch") {
		return false
	}
	values := r.URL.Query()["watch"]
	return len(values) > 0 && values[0] != "0" && !strings.EqualFold(values[0], "false")
}

// NewRequest returns a request that carries the caller's credentials and no others, if it is sent through [Route].
// purpose appears in the audit log, as the user agent "breakwater (purpose)".
func (c Caller) NewRequest(ctx context.Context, purpose, method, url string, body io.Reader) (*http.Request, error) {
	r, err := http.NewRequestWithContext(context.WithValue(ctx, certificateKey{}, c.certificate), method, url, body)
	if err != nil {
		return nil, err
	}
	r.Header = c.credentials.Clone()
	r.Header.Set("User-Agent", "breakwater ("+purpose+")")
	return r, nil
}
