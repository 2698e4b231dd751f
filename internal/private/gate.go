package private

import (
	"crypto/rand"
	"crypto/subtle"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/status"
)

// Gate admits the holder of its token.
type Gate struct{ token string }

// NewGate returns a gate with a new token.
func NewGate() Gate { return Gate{token: rand.Text()} }

// Guard passes on the requests that hold the token, without the token.
func (g Gate) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+g.token)) != 1 {
			status.Refusal{
				Code: http.StatusUnauthorized, Reason: metav1.StatusReasonUnauthorized,
				Cause: "this front serves only the command that it was started for",
			}.Write(w, r)
			return
		}
		r = r.Clone(r.Context())
		r.Header.Del("Authorization")
		next.ServeHTTP(w, r)
	})
}
