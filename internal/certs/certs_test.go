package certs

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, path string, data []byte) {
	t.Helper()
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
}

func served(p *Provider) *x509.Certificate { return must(p.GetCertificate(nil)).Leaf }

func verify(p *Provider, caPEM []byte, name string) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(caPEM)
	_, err := served(p).Verify(x509.VerifyOptions{Roots: roots, DNSName: name})
	return err
}

// elapse advances a synctest bubble's clock, and lets what was due finish.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

type counter struct{ atomic.Int32 }

func (c *counter) Enqueue() { c.Add(1) }

func localLeaf() Leaf { return Leaf{Names: []string{"localhost"}, Lifetime: time.Hour} }

func TestSelfSignedKeepsItsCAAndCoversItsNames(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "tls")
	leaf := Leaf{Names: LocalNames("0.0.0.0", "Node-1", "front.example.test", "10.96.0.1")}
	providers := make([]*Provider, 8)
	var starts sync.WaitGroup
	for i := range providers {
		starts.Go(func() { providers[i] = must(SelfSigned(t.Context(), dir, leaf)) })
	}
	starts.Wait()
	caPEM := must(os.ReadFile(filepath.Join(dir, CAName)))
	if bytes.Contains(caPEM, []byte("KEY")) {
		t.Error("ca.crt holds a key")
	}
	for _, p := range append(providers, must(SelfSigned(t.Context(), dir, leaf))) {
		for _, name := range []string{"localhost", "127.0.0.1", "node-1", "front.example.test", "10.96.0.1"} {
			if err := verify(p, caPEM, name); err != nil {
				t.Error(err)
			}
		}
		if verify(p, caPEM, "0.0.0.0") == nil {
			t.Error("valid for the unspecified address")
		}
	}
	if mode := must(os.Stat(filepath.Join(dir, caKeyName))).Mode().Perm(); mode != 0o600 {
		t.Errorf("the key's mode is %v", mode)
	}
}

func TestSelfSignedSurvivesABadFolder(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, caKeyName), []byte("cut"))
	p := must(SelfSigned(t.Context(), dir, localLeaf()))
	if err := verify(p, must(os.ReadFile(filepath.Join(dir, CAName))), "localhost"); err != nil {
		t.Errorf("after a damaged key: %v", err)
	}
	p = must(SelfSigned(t.Context(), filepath.Join(dir, CAName, "not-a-folder"), localLeaf()))
	if err := verify(p, p.CABundle(), "localhost"); err != nil {
		t.Errorf("with nowhere to write: %v", err)
	}
}

func TestLeafIsRenewedHalfWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := must(SelfSigned(t.Context(), "", localLeaf()))
		var changes counter
		p.AddListener(&changes)
		caPEM := p.CABundle()
		go p.Run(t.Context())
		elapse(29 * time.Minute)
		if n := changes.Load(); n != 0 {
			t.Fatalf("%d early renewals", n)
		}
		elapse(42 * time.Minute)
		if err := verify(p, caPEM, "localhost"); err != nil || changes.Load() != 2 {
			t.Errorf("%d renewals, want 2; verification: %v", changes.Load(), err)
		}

		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(p)
		expiry := map[string]int64{}
		for _, metric := range must(registry.Gather())[0].Metric {
			expiry[metric.Label[0].GetValue()] = int64(metric.Gauge.GetValue())
		}
		if expiry["serving"] != served(p).NotAfter.Unix() || expiry["ca"] < time.Now().AddDate(9, 0, 0).Unix() {
			t.Errorf("gauges: %v", expiry)
		}
	})
}

func newPair() *material { return must(must(newAuthority()).renew(nil, localLeaf())) }

func writePair(t *testing.T, m *material) Files {
	dir := t.TempDir()
	files := Files{Cert: filepath.Join(dir, "tls.crt"), Key: filepath.Join(dir, "tls.key")}
	write(t, files.Cert, m.certPEM)
	write(t, files.Key, m.keyPEM)
	return files
}

func TestFilesAreReloadedOnlyAsAPair(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := newPair(), newPair()
		files := writePair(t, first)
		p := must(FromFiles(files))
		go p.Run(t.Context())
		write(t, files.Cert, second.certPEM)
		elapse(2 * checkInterval)
		if !served(p).Equal(first.pair.Leaf) {
			t.Error("a certificate was taken without its key")
		}
		write(t, files.Key, second.keyPEM)
		elapse(2 * checkInterval)
		if !served(p).Equal(second.pair.Leaf) {
			t.Error("the new pair was not taken")
		}
	})
}

func TestFilesAsWindowsSavesThem(t *testing.T) {
	saved := func(data []byte) []byte {
		return append([]byte("\ufeff"), bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))...)
	}
	pair := newPair()
	files := writePair(t, &material{certPEM: saved(pair.certPEM), keyPEM: saved(pair.keyPEM)})
	files.CA = files.Cert + ".ca"
	write(t, files.CA, saved(slices.Concat(pair.caPEM, pair.keyPEM)))
	if p := must(FromFiles(files)); !served(p).Equal(pair.pair.Leaf) || !bytes.Equal(p.CABundle(), pair.caPEM) {
		t.Errorf("read another certificate, or the bundle %s", p.CABundle())
	}
}

func TestBadFilesGetOneClearLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		expired := writePair(t, newPair())
		elapse(2 * time.Hour)
		good := writePair(t, newPair())
		for want, files := range map[string]Files{
			"must be given together":        {Cert: good.Cert},
			"--tls-private-key-file: open":  {Cert: good.Cert, Key: good.Key + ".missing"},
			"not a certificate and its key": {Cert: good.Cert, Key: expired.Key},
			"--tls-ca-file":                 {Cert: good.Cert, Key: good.Key, CA: good.Key},
			"expired at":                    expired,
		} {
			if _, err := FromFiles(files); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	})
}

func TestOnlyACAWithItsKeyIsAccepted(t *testing.T) {
	ca, other, leaf := must(newAuthority()), must(newAuthority()), newPair()
	_, mismatched := parseAuthority(ca.bundlePEM, other.keyPEM)
	_, notCA := parseAuthority(leaf.certPEM, leaf.keyPEM)
	if mismatched == nil || notCA == nil {
		t.Errorf("another's key: %v; a leaf: %v", mismatched, notCA)
	}
	if picked := must(parseAuthority(slices.Concat(other.bundlePEM, ca.bundlePEM), ca.keyPEM)); !picked.cert.Equal(ca.cert) {
		t.Error("picked the wrong CA from a bundle")
	}
}

func TestCertificateForAClustersOwnName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := must(SelfSigned(t.Context(), "", localLeaf()))
		if must(p.CertificateFor("localhost")).Leaf != served(p) {
			t.Error("a name that the serving certificate has got another certificate")
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(p.CABundle())
		for range 2 {
			named := must(p.CertificateFor("prod.test", "192.0.2.7"))
			for _, name := range []string{"prod.test", "192.0.2.7"} {
				if _, err := named.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name}); err != nil {
					t.Error(err)
				}
			}
			if must(p.CertificateFor("prod.test", "192.0.2.7")) != named {
				t.Error("it was signed twice")
			}
			elapse(2 * DefaultLifetime)
		}
	})
}
