package caller

import (
	"context"
	"crypto/sha256"
	"net/http"
)

// Certificate is a client certificate whose key both the caller and Breakwater hold.
type Certificate struct {
	Fingerprint [sha256.Size]byte
	// Transport presents the certificate to the API server.
	Transport http.RoundTripper
}

type certificateKey struct{}

// WithCertificate marks r as sent by the holder of certificate. The TLS handshake must have proved that.
func WithCertificate(r *http.Request, certificate *Certificate) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), certificateKey{}, certificate))
}

// HasCertificate reports whether r has passed through [WithCertificate].
func HasCertificate(r *http.Request) bool { return certificateOf(r.Context()) != nil }

func certificateOf(ctx context.Context) *Certificate {
	certificate, _ := ctx.Value(certificateKey{}).(*Certificate)
	return certificate
}

// Route returns a transport that sends a request over its caller's certificate, or over plain if the caller has none.
func Route(plain http.RoundTripper) http.RoundTripper { return router{plain} }

type router struct{ plain http.RoundTripper }

func (t router) RoundTrip(r *http.Request) (*http.Response, error) {
	if certificate := certificateOf(r.Context()); certificate != nil {
		return certificate.Transport.RoundTrip(r)
	}
	return t.plain.RoundTrip(r)
}
