package fleet

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	certutil "k8s.io/client-go/util/cert"

	"breakwater.dev/breakwater/internal/certs"
)

// Certificates supplies Breakwater's serving certificates.
type Certificates interface {
	GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error)
	// CertificateFor returns one for the given names, or the usual one if it cannot sign.
	CertificateFor(names ...string) (*tls.Certificate, error)
	CABundle() []byte
}

// identity recognises this Breakwater in a Secret, and so tells what routing added from what was there before.
type identity struct {
	certificates Certificates
	serving      *tls.Certificate
	authorities  []*x509.Certificate
	proxyPort    string
	// borrowed are the names in the serving certificate that an API server may have too.
	borrowed []string
}

// identity is that of the moment, since the certificate is renewed.
func (f *Fleet) identity() identity {
	self := identity{certificates: f.config.Certificates(), proxyPort: strconv.Itoa(int(f.config.ProxyPort)), borrowed: []string{"localhost"}}
	self.serving, _ = self.certificates.GetCertificate(&tls.ClientHelloInfo{}) // The usual one is always at hand.
	self.authorities, _ = certutil.ParseCertsPEM(self.certificates.CABundle()) // The CA of a user's own certificate may be unknown.
	for _, target := range f.config.Local.Targets {
		host, _, _ := net.SplitHostPort(target)
		self.borrowed = append(self.borrowed, host)
	}
	return self
}

func (i identity) isOwnName(name string) bool {
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	return slices.Contains(i.serving.Leaf.DNSNames, name) && !slices.Contains(i.borrowed, name)
}

// isNamedIn is all that can be told of a config that is not JSON.
func (i identity) isNamedIn(config []byte) bool {
	return slices.ContainsFunc(i.serving.Leaf.DNSNames, func(name string) bool {
		return i.isOwnName(name) && bytes.Contains(config, []byte(strconv.Quote(name)))
	})
}

// isOwnProxy judges by the address alone. proxyChoice finds the addresses that this misses.
func (i identity) isOwnProxy(proxy *url.URL) bool {
	host := proxy.Hostname()
	// A Service may have another port than its pods.
	isService := i.isOwnName(host) && strings.Contains(host+".", ".svc.")
	return isService || proxy.Port() == i.proxyPort && i.serving.Leaf.VerifyHostname(host) == nil
}

func (i identity) isOwnCA(ca *x509.Certificate) bool {
	return certs.IsOwnCA(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw})) || slices.ContainsFunc(i.authorities, ca.Equal)
}

// splitAuthorities returns a hash of the CAs in a bundle that are not Breakwater's, and whether any is.
func (i identity) splitAuthorities(bundle string) (others [sha256.Size]byte, hasOwn bool) {
	authorities, _ := certutil.ParseCertsPEM([]byte(bundle)) // An error leaves none.
	var encoded []string
	for _, ca := range authorities {
		if i.isOwnCA(ca) {
			hasOwn = true
		} else {
			encoded = append(encoded, string(ca.Raw))
		}
	}
	slices.Sort(encoded)
	return sha256.Sum256([]byte(strings.Join(slices.Compact(encoded), ""))), hasOwn
}

// bypass takes out of a route what leads to this Breakwater, and reports whether it led here.
func (i identity) bypass(r route) (direct route, routed bool) {
	if proxy, err := url.Parse(r.proxy); err == nil && i.isOwnProxy(proxy) {
		r.proxy, routed = "", true
	}
	underWildcard := routed && !slices.Contains(i.borrowed, r.serverName) && i.serving.Leaf.VerifyHostname(r.serverName) == nil
	if i.isOwnName(r.serverName) || underWildcard {
		r.serverName, routed = "", true
	}
	// A Secret with no CA but Breakwater's had none before, and relied on the system's.
	authorities, _ := certutil.ParseCertsPEM([]byte(r.ca)) // An error leaves none.
	r.systemRoots = !slices.ContainsFunc(authorities, func(ca *x509.Certificate) bool { return !i.isOwnCA(ca) })
	return r, routed
}

// distrust says why a client that takes the given route to host would refuse Breakwater's certificate, or is empty.
func (i identity) distrust(asWritten route, host string) string {
	if asWritten.insecure {
		return ""
	}
	name, shown := cmp.Or(asWritten.serverName, host), i.serving
	if shown.Leaf.VerifyHostname(name) != nil {
		if signed, err := i.certificates.CertificateFor(name); err == nil {
			shown = signed
		}
	}
	options := x509.VerifyOptions{DNSName: name, Intermediates: x509.NewCertPool()}
	if asWritten.ca != "" {
		options.Roots = x509.NewCertPool()
		options.Roots.AppendCertsFromPEM([]byte(asWritten.ca))
	}
	for _, der := range shown.Certificate[1:] {
		if intermediate, err := x509.ParseCertificate(der); err == nil {
			options.Intermediates.AddCert(intermediate)
		}
	}
	if _, err := shown.Leaf.Verify(options); err != nil {
		return "it leads to Breakwater, but its caData and serverName do not fit Breakwater's certificate: " + err.Error()
	}
	return ""
}
