package app

import (
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"breakwater.dev/breakwater/internal/front"
	"breakwater.dev/breakwater/test/harness"
)

func TestForwardingFollowsTheClustersCA(t *testing.T) {
	file := filepath.Join(t.TempDir(), "ca.crt")
	save := func(content []byte) { harness.Must(t, os.WriteFile(file, content, 0o600)) }
	oldServer, oldCA := startTLSServer(t)
	newServer, newCA := startTLSServer(t)
	save(oldCA)

	account := &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: file}}
	callers, err := front.NewTransport(account)
	harness.Must(t, err)
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true)))
	go followAuthority(klog.NewContext(t.Context(), logger), account, callers)

	get := func(url string) error {
		response, err := (&http.Client{Transport: callers}).Get(url)
		if err == nil {
			response.Body.Close()
		}
		return err
	}
	requireTrust := func(trusted, distrusted string) {
		t.Helper()
		harness.Must(t, get(trusted))
		if _, refused := errors.AsType[*tls.CertificateVerificationError](get(distrusted)); !refused {
			t.Fatal("a server of the other CA is trusted")
		}
	}
	requireTrust(oldServer, newServer)

	save(nil)
	harness.Eventually(t, "the empty file is reported", func() error {
		if len(logger.GetSink().(ktesting.Underlier).GetBuffer().Data()) == 0 {
			return errors.New("nothing is logged")
		}
		return nil
	})
	requireTrust(oldServer, newServer)

	save(newCA)
	harness.Eventually(t, "the new CA is trusted", func() error { return get(newServer) })
	requireTrust(newServer, oldServer)
}

func startTLSServer(t *testing.T) (url string, ca []byte) {
	authority, err := harness.NewAuthority("cluster")
	harness.Must(t, err)
	pair, err := authority.Server()
	harness.Must(t, err)
	certificate, err := pair.TLS()
	harness.Must(t, err)
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL, authority.PEM
}
