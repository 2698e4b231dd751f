// Package private runs one command against a front of its own.
//
// This is the one place where the front acts with someone's credentials: those
// of the user who started it. Any process on the machine can reach a loopback
// port, so every request must first show a random token, which exists only in
// memory and in a file that only that user can read.
package private

import (
	"crypto/rand"
	"crypto/subtle"
	"net/http"
)

// Gate admits the holder of its token.
type Gate struct{ token string }

// NewGate returns a gate with a new token.
func NewGate() Gate { return Gate{token: rand.Text()} }

// Admits reports whether the request holds the token.
func (g Gate) Admits(r *http.Request) bool {
	return subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+g.token)) == 1
}
