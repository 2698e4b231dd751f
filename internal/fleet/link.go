package fleet

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/front"
)

// link holds the connections to one cluster, under one route and one set of credentials.
// When its Secret changes, a session gets a new link and keeps all else.
type link struct {
	// plain presents no certificate.
	plain *front.Transport
	// certificate is the Secret's, or nil.
	certificate *caller.Certificate
	// own carries Breakwater's own reads, with authorization as their header. They share the
	// callers' connections, and so reach the same server while a cluster is being upgraded.
	own           http.RoundTripper
	authorization string
	// borrows says that the Secret has no credentials that Breakwater can use.
	borrows bool

	transports []*front.Transport
}

func newLink(c *spec) (*link, error) {
	trust := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: c.route.serverName, InsecureSkipVerify: c.route.insecure}
	if c.route.ca != "" {
		trust.RootCAs = x509.NewCertPool()
		if c.route.systemRoots {
			var err error
			if trust.RootCAs, err = x509.SystemCertPool(); err != nil {
				return nil, fmt.Errorf("reading the system's roots: %w", err)
			}
		}
		trust.RootCAs.AppendCertsFromPEM([]byte(c.route.ca))
	}
	proxy := newProxyChoice(c.route, trust)
	plain, held := front.NewTLSTransport(trust, proxy.choose), c.credentials
	l := &link{plain: plain, own: plain, transports: []*front.Transport{plain}, authorization: held.authorization, borrows: held.authorization == "" && held.certificate == ""}
	if held.certificate != "" {
		pair, err := held.pair()
		if err != nil {
			return nil, err
		}
		presenting := trust.Clone()
		// As in client-go, it is sent whichever CAs the server names.
		presenting.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
		transport := front.NewTLSTransport(presenting, proxy.choose)
		l.own, l.transports = transport, append(l.transports, transport)
		l.certificate = &caller.Certificate{Fingerprint: held.fingerprint, Transport: transport}
	}
	return l, nil
}

// fingerprintOf identifies the client certificate of r's connection, or is zero. crypto/tls has checked
// that the sender signed the handshake with the key of the first certificate that it showed.
func fingerprintOf(r *http.Request) (fingerprint [sha256.Size]byte) {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return fingerprint
	}
	return sha256.Sum256(r.TLS.PeerCertificates[0].Raw)
}

// close ends the requests that are under way too.
func (l *link) close() {
	for _, transport := range l.transports {
		transport.Close()
	}
}

// retire closes each connection once it carries no request.
func (l *link) retire() {
	for _, transport := range l.transports {
		transport.CloseIdleConnections()
	}
}
