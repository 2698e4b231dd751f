package upstream

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"

	"breakwater.dev/breakwater/internal/delay"
)

const (
	identityPath = "/api/v1/namespaces/kube-system"
	// identityTimeout is short, since a reply waits for it, and the documents do not need etcd.
	identityTimeout = 1500 * time.Millisecond
	// identityInterval finds a cutover behind a gateway, which shows the same certificate for both clusters.
	identityInterval = time.Minute
	// maxServers is above the number of API servers in one control plane.
	maxServers = 32
)

var errCutover = errors.New("its address now leads to another cluster")

// identityCheck notices that an address has moved to another cluster, before anything read from that one is used.
// No two clusters have the same serving certificate, so it asks who a server is when it first meets its certificate.
type identityCheck struct {
	server *url.URL
	// uid is that of the cluster's kube-system namespace. It is nil until it is known, and if the account may not read it.
	uid atomic.Pointer[string]
	// known holds hashes of the certificates of this cluster's servers.
	known  *lru.Cache
	asking singleflight.Group
	// moved ends when another cluster has answered.
	moved     context.Context
	noteMoved func()
}

// checkIdentity returns an account whose replies are checked.
func checkIdentity(account *rest.Config) (*rest.Config, *identityCheck, error) {
	server, _, err := rest.DefaultServerUrlFor(account)
	c := &identityCheck{server: server, known: lru.New(maxServers)}
	c.moved, c.noteMoved = context.WithCancel(context.Background())
	account = rest.CopyConfig(account)
	account.Wrap(func(next http.RoundTripper) http.RoundTripper { return checkedTransport{c, next} })
	return account, c, err
}

type checkedTransport struct {
	*identityCheck
	next http.RoundTripper
}

func (t checkedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(r)
	if err != nil || response.TLS == nil || len(response.TLS.PeerCertificates) == 0 {
		return response, err
	}
	certificate := sha256.Sum256(response.TLS.PeerCertificates[0].Raw)
	if _, known := t.known.Get(certificate); !known && t.uid.Load() != nil {
		// An answer that never comes proves nothing. The next poll asks again.
		_, _, _ = t.asking.Do(string(certificate[:]), func() (any, error) { t.ask(r); t.known.Add(certificate, nil); return nil, nil })
	} else if !known && strings.HasSuffix(r.URL.Path, identityPath) {
		t.known.Add(certificate, nil)
	}
	if t.moved.Err() == nil {
		return response, nil
	}
	response.Body.Close()
	// An error that came before the instance has stopped would get its requests the old cluster's documents.
	delay.Sleep(r.Context(), identityTimeout)
	return nil, errCutover
}

// ask reads the identity as model was sent, so with the account's credentials and over the same connection.
func (t checkedTransport) ask(model *http.Request) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(model.Context()), identityTimeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, t.server.JoinPath(identityPath).String(), nil)
	if err != nil {
		return
	}
	r.Header = model.Header.Clone()
	for _, name := range []string{"Accept", "Accept-Encoding", "If-None-Match"} {
		r.Header.Del(name)
	}
	response, err := t.next.RoundTrip(r)
	if err != nil {
		return
	}
	defer response.Body.Close()
	var namespace corev1.Namespace
	if body, err := io.ReadAll(io.LimitReader(response.Body, 1<<20)); err == nil && response.StatusCode == http.StatusOK &&
		runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), body, &namespace) == nil {
		t.compare(string(namespace.UID))
	}
}

func (c *identityCheck) compare(uid string) {
	if uid != "" && !c.uid.CompareAndSwap(nil, &uid) && *c.uid.Load() != uid {
		c.noteMoved()
	}
}

// awaitCutover returns errCutover once another cluster has answered, or nil when ctx ends.
func (u *instance) awaitCutover(ctx context.Context) error {
	polling, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(u.identity.moved, stop)()
	for delay.Sleep(polling, identityInterval) {
		asking, cancel := context.WithTimeout(polling, preflightTimeout)
		if identity, err := u.cluster.Identity(asking); err == nil {
			u.noteIdentity(identity)
		}
		cancel()
	}
	if ctx.Err() != nil {
		return nil
	}
	return errCutover
}

// noteIdentity ignores the address that stands in for a UID which cannot be read.
func (u *instance) noteIdentity(identity string) {
	if identity != u.cluster.Address() {
		u.identity.compare(identity)
	}
}
