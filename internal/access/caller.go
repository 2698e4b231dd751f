package access

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Caller stands for one set of credentials, and does not reveal them.
type Caller [sha256.Size]byte

func isCredential(name string) bool {
	return name == "Authorization" || strings.HasPrefix(name, "Impersonate-")
}

// Credentials returns the headers by which upstream decides who is asking.
func Credentials(header http.Header) http.Header {
	credentials := http.Header{}
	for name, values := range header {
		if isCredential(name) {
			credentials[name] = slices.Clone(values)
		}
	}
	return credentials
}

// Identify returns the caller who sent header.
func Identify(header http.Header) Caller {
	names := make([]string, 0, 4)
	for name := range header {
		if isCredential(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	var text []byte
	for _, name := range names {
		for _, value := range header[name] {
			// A name holds no colon, and the length keeps one value from posing as several.
			text = append(append(text, name...), ':')
			text = append(binary.AppendUvarint(text, uint64(len(value))), value...)
		}
	}
	return sha256.Sum256(text)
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
