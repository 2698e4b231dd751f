package access

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Caller stands for one set of credentials, and does not reveal them.
type Caller [sha256.Size]byte

// Credentials returns the headers by which upstream decides who is asking.
func Credentials(header http.Header) http.Header {
	credentials := http.Header{}
	for name, values := range header {
		if name == "Authorization" || strings.HasPrefix(name, "Impersonate-") {
			credentials[name] = slices.Clone(values)
		}
	}
	return credentials
}

// Identify returns the caller who sent header.
func Identify(header http.Header) Caller {
	credentials := Credentials(header)
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(credentials)) {
		for _, value := range credentials[name] {
			fmt.Fprintf(hash, "%s:%d:%s", name, len(value), value)
		}
	}
	return Caller(hash.Sum(nil))
}

// tokenExpiry returns the expiry in a JWT, or zero if the token states none.
// The claim needs no verifying: upstream has just accepted the token, and it can only shorten access.
func tokenExpiry(authorization string) time.Time {
	parts := strings.Split(authorization, ".")
	if len(parts) != 3 {
		return time.Time{}
	}
	var claims struct {
		Expiry float64 `json:"exp"`
	}
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	if err != nil || json.Unmarshal(payload, &claims) != nil || claims.Expiry == 0 {
		return time.Time{}
	}
	const farFuture = 1 << 40
	return time.Unix(int64(min(max(claims.Expiry, 1), farFuture)), 0)
}
