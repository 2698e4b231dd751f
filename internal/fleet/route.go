package fleet

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/front"
	"breakwater.dev/breakwater/internal/status"
)

// CheckTarget returns nil if callers may have a tunnel to target.
func (f *Fleet) CheckTarget(target string) *status.Refusal {
	current := f.current.Load()
	switch {
	case slices.ContainsFunc(current.byTarget[target], (*spec).served), slices.Contains(f.config.Local.Targets, target):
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
	tunnel, tunnelled := hello.Conn.LocalAddr().(front.TunnelAddr)
	if err != nil || !tunnelled || usual.Leaf.VerifyHostname(hello.ServerName) == nil {
		return usual, err
	}
	sources := filter(f.current.Load().byTarget[tunnel.Target], (*spec).served)
	if len(sources) == 0 {
		return usual, nil
	}
	host, _, _ := net.SplitHostPort(tunnel.Target)
	names := []string{host}
	for _, s := range sources {
		if s.route.serverName != "" && !slices.Contains(names, s.route.serverName) {
			names = append(names, s.route.serverName)
		}
	}
	return f.config.Certificates().CertificateFor(names...)
}

// ServeHTTP hands a request to its cluster. The Host header plays no part.
func (f *Fleet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if handler, release := f.route(w, r); handler != nil {
		defer release()
		handler.ServeHTTP(w, r)
	}
}

// route returns nil if it has refused r. It returns before r is served: with its variables on
// the stack, each of thousands of idle watches would keep 16 KiB of that and not 8.
func (f *Fleet) route(w http.ResponseWriter, r *http.Request) (handler http.Handler, release func()) {
	at, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	tunnel, tunnelled := at.(front.TunnelAddr)
	current := f.current.Load()
	var candidates []*spec
	for _, s := range current.byTarget[tunnel.Target] {
		if s.address.holds(r.URL.Path) && (s.gone.IsZero() || time.Since(s.gone) < goneMemory) {
			candidates = append(candidates, s)
		}
	}

	var source *spec
	var err error
	if tunnelled && !slices.Contains(f.config.Local.Targets, tunnel.Target) {
		source, err = choose(r, tunnel.User, candidates)
	} else if source = ownerOf(r, "", filter(candidates, (*spec).served)); source == nil {
		// A Secret for the local cluster serves only the holders of its credentials.
		return f.local, func() {}
	}
	// With "..", a path could start in one cluster and end in another.
	if errors.Is(err, errNoSource) || err == nil && !source.address.holds(path.Clean(r.URL.Path)) {
		unknownCluster(tunnel.Target+r.URL.Path).Write(w, r)
		return nil, nil
	}
	var session *session
	if err == nil {
		m := current.members[source.key()]
		if session, err = m.acquire(f); err == nil {
			return session, func() { m.release(session) }
		}
	}
	status.Refusal{Code: http.StatusServiceUnavailable, Reason: metav1.StatusReasonServiceUnavailable, Cause: "cannot serve this cluster: " + err.Error()}.Write(w, r)
	return nil, nil
}
