package exec

import (
	"crypto/rand"
	"crypto/subtle"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/status"
)

// otherContextToken is the token of the contexts that are not served. It opens nothing.
const otherContextToken = "another-context"

// gate admits the holder of its token.
type gate struct{ token string }

func newGate() gate { return gate{token: rand.Text()} }

// guard passes on the requests that hold the token, without the token.
func (g gate) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer "+otherContextToken {
			const cause = `"breakwater exec" serves one context, and this is another: name it with "breakwater exec --context"`
			status.Warn(w.Header(), cause) // client-go drops the body of a failed discovery request.
			status.Refusal{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Cause: cause}.Write(w, r)
			return
		}
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+g.token)) != 1 {
			status.Refusal{
				Code: http.StatusUnauthorized, Reason: metav1.StatusReasonUnauthorized,
				Cause: "this port serves only the command that it was started for",
			}.Write(w, r)
			return
		}
		r = r.Clone(r.Context())
		r.Header.Del("Authorization")
		next.ServeHTTP(w, r)
	})
}
