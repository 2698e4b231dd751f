package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"
	"k8s.io/utils/lru"
)

// checkInterval is how soon a changed file or a due renewal takes effect.
// Polling sees every way of replacing a file, a kubelet's symlink swap included.
const checkInterval = time.Second

// material is one immutable state of a Provider.
type material struct {
	certPEM, keyPEM []byte
	// caPEM is what clients should trust. It is empty if that is not known.
	caPEM []byte
	pair  tls.Certificate
	// issuer is nil unless this process holds the CA's key.
	issuer *authority
}

func newMaterial(certPEM, keyPEM, caPEM []byte) (*material, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	return &material{certPEM: certPEM, keyPEM: keyPEM, caPEM: caPEM, pair: pair}, nil
}

func (m *material) equal(other *material) bool {
	return bytes.Equal(m.certPEM, other.certPEM) && bytes.Equal(m.keyPEM, other.keyPEM) && bytes.Equal(m.caPEM, other.caPEM)
}

// A source returns what should be served in place of current, which is nil at
// first. It may return both a material and a problem worth reporting.
type source func(ctx context.Context, current *material) (*material, error)

// Provider holds the current serving certificate. It is a
// dynamiccertificates.CertKeyContentProvider and a prometheus.Collector.
type Provider struct {
	name    string
	next    source
	current atomic.Pointer[material]
	expiry  *prometheus.Desc
	named   *lru.Cache

	mu        sync.Mutex
	listeners []dynamiccertificates.Listener
}

func newProvider(name string, first *material, next source) *Provider {
	p := &Provider{
		name:  name,
		next:  next,
		named: lru.New(maxNamed),
		expiry: prometheus.NewDesc("breakwater_certificate_expiry_timestamp_seconds",
			"When the serving certificate, or the CA that signed it, expires.", []string{"certificate"}, nil),
	}
	p.current.Store(first)
	return p
}

// Run reloads and renews the certificate until ctx ends. A failure leaves the
// last good certificate in place.
func (p *Provider) Run(ctx context.Context) {
	var reported string
	// It fails only when ctx ends.
	_ = wait.PollUntilContextCancel(ctx, checkInterval, false, func(ctx context.Context) (bool, error) {
		next, err := p.next(ctx, p.current.Load())
		if err == nil {
			reported = ""
		} else if ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			klog.FromContext(ctx).Error(err, "Keeping the last good certificate")
		}
		if next != nil && !next.equal(p.current.Load()) {
			p.publish(next)
			klog.FromContext(ctx).Info("Serving a new certificate", "source", p.name, "expires", next.pair.Leaf.NotAfter)
		}
		return false, nil
	})
}

func (p *Provider) publish(next *material) {
	p.current.Store(next)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, listener := range p.listeners {
		listener.Enqueue()
	}
}

// Name says where the certificate comes from.
func (p *Provider) Name() string { return p.name }

// AddListener has listener told of each new certificate.
func (p *Provider) AddListener(listener dynamiccertificates.Listener) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listeners = append(p.listeners, listener)
}

// CurrentCertKeyContent returns the certificate and its key as PEM.
func (p *Provider) CurrentCertKeyContent() (cert, key []byte) {
	m := p.current.Load()
	return m.certPEM, m.keyPEM
}

// GetCertificate suits the tls.Config field of that name.
func (p *Provider) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return &p.current.Load().pair, nil
}

// CABundle returns the PEM that clients should trust, or nil if it is not known.
func (p *Provider) CABundle() []byte { return p.current.Load().caPEM }

// Describe implements prometheus.Collector.
func (p *Provider) Describe(descs chan<- *prometheus.Desc) { descs <- p.expiry }

// Collect implements prometheus.Collector.
func (p *Provider) Collect(metrics chan<- prometheus.Metric) {
	report := func(label string, cert *x509.Certificate) {
		metrics <- prometheus.MustNewConstMetric(p.expiry, prometheus.GaugeValue, float64(cert.NotAfter.Unix()), label)
	}
	m := p.current.Load()
	report("serving", m.pair.Leaf)
	authorities, _ := certutil.ParseCertsPEM(m.caPEM) // an unknown CA has no series
	for _, ca := range authorities {
		if m.pair.Leaf.CheckSignatureFrom(ca) == nil {
			report("ca", ca)
			return
		}
	}
}

// maxNamed bounds the certificates that CertificateFor keeps. It is above the size of any fleet.
const maxNamed = 4096

// CertificateFor returns a certificate that has the given names, for a client that expects its
// cluster's name from the front. The names must come from configuration, never from a caller.
// With no CA to sign, as with the user's own files, it returns the serving certificate.
func (p *Provider) CertificateFor(names ...string) (*tls.Certificate, error) {
	serving := p.current.Load()
	missing := slices.ContainsFunc(names, func(name string) bool { return serving.pair.Leaf.VerifyHostname(name) != nil })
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
