package fleet

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/survey"
	"breakwater.dev/breakwater/internal/front"
)

// A cluster's source is a Secret or a file.
const kindSecret, kindFile = "Secret", "File"

// spec is what one source says of a cluster. It holds credentials, and is never changed once made.
type spec struct {
	name    string
	source  diagnose.Object
	created time.Time
	// routed says that the source sends its clients to this Breakwater.
	routed bool
	// destinations are the name and the server as Argo CD's Applications spell them.
	destinations []string
	// reachesUs says that its clients may come here, as they can by HTTPS_PROXY even if it is not routed.
	reachesUs bool
	// named says that its clients give the Secret's name as the user of their proxy.
	named bool
	// ignored says that the source is another Breakwater's business, or no one's.
	ignored bool
	// gone is when the source was deleted or got another address, or zero.
	gone time.Time
	// context tells apart the clusters of one file.
	context string
	// scope is what Argo CD lists there, if the source is a Secret.
	scope survey.Scope
	// problem says why the cluster cannot be fronted. With one, the fields below may be empty.
	problem string
	// distrust says why the source's clients will refuse Breakwater's certificate. Other clients are served.
	distrust string

	server      *url.URL
	address     address
	route       route
	credentials credentials
	proof       proof
	// authorities identifies the CAs in route that are not Breakwater's.
	authorities [sha256.Size]byte
}

// key identifies a cluster of the fleet. It lasts through changes of its route and credentials.
type key struct {
	address         address
	source, context string
}

func (s *spec) key() key { return key{s.address, s.source.Name, s.context} }

func (s *spec) served() bool { return s.problem == "" && !s.ignored && s.gone.IsZero() }

// open reports whether the source has clients whose requests do not show that they are its own.
func (s *spec) open() bool { return s.source.Kind == kindFile || s.proof == proof{} && !s.named }

// differenceFrom names a field in which two sources' routes differ, or is empty.
func (s *spec) differenceFrom(other *spec) string {
	switch a, b := s.route, other.route; {
	case a.proxy != b.proxy:
		return "proxy"
	case a.insecure != b.insecure:
		return "insecure setting"
	case a.serverName != b.serverName:
		return "server name"
	case s.authorities != other.authorities:
		return "CA"
	}
	return ""
}

// address tells one cluster from another.
type address struct {
	// target is HOST:PORT, as front.TunnelTarget spells it.
	target string
	// prefix is empty, or a clean path with no slash at its end.
	prefix string
}

// holds reports whether a path is the prefix or lies below it.
func (a address) holds(path string) bool {
	rest, found := strings.CutPrefix(path, a.prefix)
	return a.prefix == "" || found && (rest == "" || rest[0] == '/')
}

// hasInAPI reports whether other lies below a path that the API server at a answers itself.
func (a address) hasInAPI(other address) bool {
	root, _, _ := strings.Cut(strings.TrimPrefix(other.prefix, a.prefix+"/"), "/")
	return a.holds(other.prefix) && slices.Contains([]string{"api", "apis", "openapi", "version", "readyz", "livez", "healthz"}, root)
}

// route is how to reach an API server and whom to trust there.
type route struct {
	ca          string
	systemRoots bool
	insecure    bool
	serverName  string
	// proxy may hold a password. If it is empty, the environment decides.
	proxy string
}

// exposes reports whether whoever chose the route could come between a client and its API server.
func (r route) exposes() bool { return r.proxy != "" || r.insecure }

// credentials are empty for a cluster with a credential plugin.
type credentials struct {
	authorization    string
	certificate, key string
	fingerprint      [sha256.Size]byte
}

// setServer reads an API server's address. Its errors quote no password.
func (s *spec) setServer(server string) error {
	if server == "" {
		return errors.New("it has no server")
	}
	parsed, _, err := rest.DefaultServerUrlFor(&rest.Config{Host: server, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	switch {
	case err != nil:
		return errors.New("its server is not a URL")
	case parsed.Scheme != "https" || parsed.User != nil:
		return errors.New("callers' tokens go to its server, so that must be an https:// address with no user in it")
	}
	target, err := front.TunnelTarget(parsed.Host)
	if err != nil {
		return fmt.Errorf("its server: %w", err)
	}
	prefix := strings.TrimSuffix(path.Clean("/"+parsed.Path), "/")
	s.server, s.address = &url.URL{Scheme: "https", Host: parsed.Host, Path: prefix}, address{target, prefix}
	return nil
}

// setClient takes the route and the credentials from config, and leaves its plugin and its impersonation.
func (s *spec) setClient(config *rest.Config, self identity) (err error) {
	config = rest.CopyConfig(config)
	if err := rest.LoadTLSFiles(config); err != nil {
		return err
	}
	if s.route, err = routeOf(config, s.server); err != nil {
		return err
	}
	s.route, _ = self.bypass(s.route)
	s.authorities, _ = self.splitAuthorities(s.route.ca)

	s.credentials = credentials{certificate: string(config.CertData), key: string(config.KeyData)}
	switch {
	case config.BearerToken != "":
		s.credentials.authorization = "Bearer " + strings.TrimSpace(config.BearerToken)
	case config.Username != "":
		s.credentials.authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(config.Username+":"+config.Password))
	}
	if s.credentials.certificate != "" {
		pair, err := s.credentials.pair()
		if err != nil {
			return fmt.Errorf("its client certificate and key cannot be used: %w", err)
		}
		s.credentials.fingerprint = sha256.Sum256(pair.Certificate[0])
	}
	s.proof = proofOf(s.credentials.authorization, s.credentials.fingerprint)
	return nil
}

func (c credentials) pair() (tls.Certificate, error) {
	return tls.X509KeyPair([]byte(c.certificate), []byte(c.key))
}

// routeOf needs a config whose files have been loaded.
func routeOf(config *rest.Config, server *url.URL) (route, error) {
	r := route{ca: string(config.CAData), systemRoots: len(config.CAData) == 0, insecure: config.Insecure, serverName: config.ServerName}
	if r.ca != "" {
		if r.insecure {
			return r, errors.New("it has a CA and also turns verification off, which client-go refuses")
		}
		if _, err := certutil.NewPoolFromBytes(config.CAData); err != nil {
			return r, fmt.Errorf("its CA cannot be used: %w", err)
		}
	}
	if config.Proxy != nil {
		proxy, err := config.Proxy(&http.Request{URL: server})
		if err != nil {
			return r, err
		}
		if proxy != nil {
			r.proxy = proxy.String()
		}
	}
	return r, nil
}
