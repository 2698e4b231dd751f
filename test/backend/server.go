package backend

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/test/harness"
)

// server is HTTPS on a loopback port that it keeps while stopped.
type server struct {
	handler   http.Handler
	tls       *tls.Config
	authority *harness.Authority
	port      *harness.Port

	mu      sync.Mutex
	hosts   []string
	running *http.Server
	open    []net.Listener
}

func startServer(handler http.Handler, config *tls.Config) (*server, error) {
	authority, err := harness.NewAuthority("backend")
	if err != nil {
		return nil, err
	}
	port, err := harness.ReservePort()
	if err != nil {
		return nil, err
	}
	// The API server asks for the name of whichever Service led it here.
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		var names []string
		if hello.ServerName != "" {
			names = append(names, hello.ServerName)
		}
		pair, err := authority.Server(names...)
		if err != nil {
			return nil, err
		}
		certificate, err := pair.TLS()
		return &certificate, err
	}
	s := &server{handler: handler, tls: config, authority: authority, port: port, hosts: []string{"127.0.0.1"}}
	if err := s.Start(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// URL returns the server's address.
func (s *server) URL() string { return "https://" + s.port.Address() }

// CA returns the certificate to trust, in PEM.
func (s *server) CA() []byte { return s.authority.PEM }

// Start listens again after Stop, on the same port.
func (s *server) Start() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		return errors.New("the server is already running")
	}
	s.running = &http.Server{
		Handler:           s.handler,
		TLSConfig:         s.tls.Clone(),
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          log.New(io.Discard, "", 0), // failed handshakes are what many tests are after
	}
	if slices.Equal(s.tls.NextProtos, []string{"http/1.1"}) {
		s.running.Protocols = &http.Protocols{}
		s.running.Protocols.SetHTTP1(true)
	}
	for _, host := range s.hosts {
		if err := s.listen(host); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) listen(host string) error {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, s.port.String()))
	if err != nil {
		return err
	}
	s.open = append(s.open, listener)
	go s.running.ServeTLS(listener, "", "") //nolint:errcheck // It returns only when Stop closes it.
	return nil
}

// Stop closes the port and cuts every connection.
func (s *server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == nil {
		return
	}
	s.running.Close()
	// The server does not know a listener whose goroutine has yet to run.
	for _, listener := range s.open {
		listener.Close()
	}
	s.running, s.open = nil, nil
}

// Close stops the server and gives its port up.
func (s *server) Close() {
	s.Stop()
	s.port.Release()
}

// expose creates a Service that leads to the server.
func (s *server) expose(ctx context.Context, cluster *harness.Cluster, namespace, name string, kind corev1.ServiceType) (*corev1.Service, error) {
	if err := cluster.EnsureNamespace(ctx, namespace); err != nil {
		return nil, err
	}
	wanted := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{Type: kind, Ports: []corev1.ServicePort{{Port: int32(s.port.Number)}}},
	}
	if kind == corev1.ServiceTypeExternalName {
		wanted.Spec.ExternalName = "localhost"
	}
	services := cluster.Client.CoreV1().Services(namespace)
	service, err := services.Create(ctx, wanted, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return services.Get(ctx, name, metav1.GetOptions{})
	}
	if err != nil || kind == corev1.ServiceTypeExternalName {
		return service, err
	}
	if !net.ParseIP(service.Spec.ClusterIP).IsLoopback() {
		return nil, errors.New("the cluster's Service range is not on loopback")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hosts = append(s.hosts, service.Spec.ClusterIP)
	if s.running == nil {
		return service, nil
	}
	return service, s.listen(service.Spec.ClusterIP)
}
