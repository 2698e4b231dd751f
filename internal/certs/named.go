package certs

import (
	"crypto/tls"
	"strings"
)

// maxNamed bounds the certificates that CertificateFor keeps. It is above the size of any fleet.
const maxNamed = 4096

// CertificateFor returns a certificate that has the given names, for a client that expects its
// cluster's name from the front. The names must come from configuration, never from a caller.
// With no CA to sign, as with the user's own files, it returns the serving certificate.
func (p *Provider) CertificateFor(names ...string) (*tls.Certificate, error) {
	serving := p.current.Load()
	missing := false
	for _, name := range names {
		missing = missing || serving.pair.Leaf.VerifyHostname(name) != nil
	}
	if !missing || serving.issuer == nil {
		return &serving.pair, nil
	}
	key := strings.Join(names, " ")
	cached, _ := p.named.Get(key)
	current, _ := cached.(*material)
	renewed, err := serving.issuer.renew(current, Leaf{Names: names})
	if err != nil {
		return nil, err
	}
	p.named.Add(key, renewed)
	return &renewed.pair, nil
}
