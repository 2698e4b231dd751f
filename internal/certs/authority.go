package certs

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	// DefaultLifetime is that of a serving certificate, which is renewed half-way.
	DefaultLifetime = 90 * 24 * time.Hour
	// Clients hold a copy of the CA, so replacing it is work for people.
	authorityLifetime = 10 * 365 * 24 * time.Hour
	// Certificates are backdated for clients whose clocks run behind.
	clockSkew = time.Hour

	ownCAPrefix = "breakwater-ca@"
)

// Leaf describes the serving certificate that a CA is to sign.
type Leaf struct {
	// Names are host names and IP addresses.
	Names []string
	// Lifetime is DefaultLifetime if zero.
	Lifetime time.Duration
}

// LocalNames returns the names by which this machine's own clients reach a
// listener on bindAddress, followed by extra.
func LocalNames(bindAddress, hostname string, extra ...string) []string {
	var names []string
	for _, name := range append([]string{"localhost", "127.0.0.1", "::1", bindAddress, hostname}, extra...) {
		name = strings.ToLower(name)
		if name != "" && !net.ParseIP(name).IsUnspecified() && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

type authority struct {
	cert *x509.Certificate
	key  crypto.Signer
	// bundlePEM holds cert, and during a rotation the CA before or after it.
	bundlePEM, keyPEM []byte
}

func newAuthority() (*authority, error) {
	now := time.Now()
	certPEM, keyPEM, err := sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: fmt.Sprint(ownCAPrefix, now.Unix())},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(authorityLifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}, nil)
	if err != nil {
		return nil, err
	}
	return parseAuthority(certPEM, keyPEM)
}

// IsOwnCA reports whether a certificate is named as the CAs that Breakwater makes are.
func IsOwnCA(certPEM []byte) bool {
	parsed, err := certutil.ParseCertsPEM(certPEM)
	return err == nil && strings.HasPrefix(parsed[0].Subject.CommonName, ownCAPrefix)
}

// parseAuthority picks from the bundle the CA that belongs to the key.
func parseAuthority(bundlePEM, keyPEM []byte) (*authority, error) {
	bundlePEM, err := OnlyCertificates(bundlePEM)
	if err != nil {
		return nil, err
	}
	bundle, err := certutil.ParseCertsPEM(bundlePEM)
	if err != nil {
		return nil, err
	}
	parsed, err := keyutil.ParsePrivateKeyPEM(bytes.TrimPrefix(keyPEM, []byte("\ufeff")))
	if err != nil {
		return nil, err
	}
	key, ok := parsed.(crypto.Signer)
	if !ok {
		return nil, errors.New("the key cannot sign")
	}
	problem := errors.New("no certificate belongs to the key")
	for _, cert := range bundle {
		public, ok := cert.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		switch {
		case !ok || !public.Equal(key.Public()):
		case !cert.IsCA:
			problem = errors.New("the key's certificate is not a CA")
		case time.Now().After(cert.NotAfter):
			problem = fmt.Errorf("the CA expired at %s", cert.NotAfter.Format(time.RFC3339))
		default:
			return &authority{cert: cert, key: key, bundlePEM: bundlePEM, keyPEM: keyPEM}, nil
		}
	}
	return nil, problem
}

// renew returns current while it is this CA's and in the first half of its
// life, and else a new certificate.
func (a *authority) renew(current *material, leaf Leaf) (*material, error) {
	lifetime := cmp.Or(leaf.Lifetime, DefaultLifetime)
	now := time.Now()
	if current != nil && bytes.Equal(current.caPEM, a.bundlePEM) && current.pair.Leaf.CheckSignatureFrom(a.cert) == nil &&
		current.pair.Leaf.NotAfter.Sub(now) > lifetime/2 {
		return current, nil
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "breakwater"},
		NotBefore:   now.Add(-clockSkew),
		NotAfter:    now.Add(lifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, name := range leaf.Names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	certPEM, keyPEM, err := sign(template, a)
	if err != nil {
		return nil, fmt.Errorf("signing a certificate for %q: %w", leaf.Names, err)
	}
	signed, err := newMaterial(certPEM, keyPEM, a.bundlePEM)
	if err != nil {
		return nil, err
	}
	signed.issuer = a
	return signed, nil
}

// sign makes a key and its certificate. With no issuer, the key signs for itself.
func sign(template *x509.Certificate, issuer *authority) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if issuer == nil {
		issuer = &authority{cert: template, key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.cert, key.Public(), issuer.key)
	if err != nil {
		return nil, nil, err
	}
	if certPEM, err = certutil.EncodeCertificates(&x509.Certificate{Raw: der}); err != nil {
		return nil, nil, err
	}
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return certPEM, keyPEM, err
}
