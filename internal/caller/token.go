package caller

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"
)

// claims are what a JWT says of itself. They are believed only once the API server has accepted the token.
type claims struct {
	Subject string  `json:"sub"`
	Expiry  float64 `json:"exp"`
}

func (c Caller) claims() (stated claims) {
	parts := strings.Split(c.credentials.Get("Authorization"), ".")
	if len(parts) != 3 {
		return claims{}
	}
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	if err != nil || json.Unmarshal(payload, &stated) != nil {
		return claims{}
	}
	return stated
}

// Expiry returns when the caller's token expires, or zero if the token does not say.
func (c Caller) Expiry() time.Time {
	expiry := c.claims().Expiry
	if expiry == 0 {
		return time.Time{}
	}
	const farFuture = 1 << 40
	return time.Unix(int64(min(max(expiry, 1), farFuture)), 0)
}

// Account returns the user that the caller claims to be, or "" if its credentials do not say.
func (c Caller) Account() string {
	const longest = 320 // A service account's full name is at most this long.
	account := c.credentials.Get("Impersonate-User")
	if account == "" {
		account = c.claims().Subject
	}
	return strings.Clone(account[:min(len(account), longest)])
}
