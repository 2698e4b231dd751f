package fleet

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"path"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/front"
	"breakwater.dev/breakwater/internal/status"
)

// CheckTarget returns nil if callers may have a tunnel to target.
func (f *Fleet) CheckTarget(target string) *status.Refusal {
	current := f.current.Load()
	switch {
	case len(current.byTarget[target]) > 0, slices.Contains(f.config.LocalTargets, target):
		return nil
	case !current.complete:
		return &status.Refusal{Code: http.StatusServiceUnavailable, Reason: metav1.StatusReasonServiceUnavailable, Cause: "it has not read its clusters yet", RetryAfter: 1}
	}
	return unknownCluster(target)
}

// unknownCluster is never a 404, which a client would take for the API server's word that an object is gone.
func unknownCluster(address string) *status.Refusal {
	return &status.Refusal{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden,
		Cause: fmt.Sprintf(`%.256q is in none of its clusters; "breakwater status" lists them, and --proxy-target adds a name for its own`, address)}
}

// GetCertificate suits the tls.Config field of that name. A client whose Secret has no serverName for
// Breakwater expects the cluster's own name. Only a name from a Secret is signed, never one that a caller chose.
func (f *Fleet) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	usual, err := f.config.Certificates().GetCertificate(hello)
	target, tunnelled := front.TargetOf(hello.Conn.LocalAddr())
	if err != nil || !tunnelled || usual.Leaf.VerifyHostname(hello.ServerName) == nil {
		return usual, err
	}
	members := f.current.Load().byTarget[target]
	if len(members) == 0 {
		return usual, nil
	}
	host, _, _ := net.SplitHostPort(target)
	names := []string{host}
	for _, m := range members {
		if c := m.view().cluster; c != nil && c.route.serverName != "" && !slices.Contains(names, c.route.serverName) {
			names = append(names, c.route.serverName)
		}
	}
	return f.config.Certificates().CertificateFor(names...)
}

// ServeHTTP hands a request to its cluster. The Host header plays no part.
func (f *Fleet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	at, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	target, tunnelled := front.TargetOf(at)
	isLocal := !tunnelled || slices.Contains(f.config.LocalTargets, target)

	m := f.current.Load().memberFor(target, r.URL.Path)
	switch {
	// A Secret for the local cluster serves only the holders of its certificate.
	case isLocal && (m == nil || m.address.prefix == "" && !m.knowsCertificateOf(r)):
		f.config.Local.ServeHTTP(w, r)
		return
	// With "..", a path could start in one cluster and end in another.
	case m == nil, !m.address.holds(path.Clean(r.URL.Path)):
		unknownCluster(target+r.URL.Path).Write(w, r)
		return
	}
	session, err := m.acquire(f)
	if err != nil {
		status.Refusal{Code: http.StatusServiceUnavailable, Reason: metav1.StatusReasonServiceUnavailable, Cause: "cannot serve this cluster: " + err.Error()}.Write(w, r)
		return
	}
	defer m.release(session)
	session.ServeHTTP(w, r)
}

func (t *table) memberFor(target, path string) *member {
	for _, m := range t.byTarget[target] {
		if m.address.holds(path) {
			return m
		}
	}
	return nil
}

func (m *member) knowsCertificateOf(r *http.Request) bool {
	c := m.view().cluster
	shown, found := fingerprintOf(r)
	return found && c != nil && slices.ContainsFunc(c.credentials, func(held credentials) bool { return held.fingerprint == shown })
}
