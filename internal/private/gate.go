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
	"io"
	"net/http"
)

// Gate admits the holder of its token.
type Gate struct{ token string }

// NewGate returns a gate with a new token.
func NewGate() Gate { return Gate{token: rand.Text()} }

const refusal = `{"apiVersion":"v1","kind":"Status","status":"Failure","code":401,"reason":"Unauthorized",` +
	`"message":"Breakwater: this front serves only the command that it was started for"}`

// Guard passes on the requests that hold the token, without the token.
func (g Gate) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+g.token)) != 1 {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = io.WriteString(w, refusal) // fails only if the client has gone
			return
		}
		r = r.Clone(r.Context())
		r.Header.Del("Authorization")
		next.ServeHTTP(w, r)
	})
}
