package bed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"

	fleet "breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// ListFailure is the cause that FailLists gives.
const ListFailure = "the storage is out of order"

// Cluster is a control plane as one Argo CD knows it: at an address of its own, where lists can be made to fail.
// Several may lead to one control plane.
type Cluster struct {
	// Name is the name of the cluster and of its Secret, and Server is its address in Argo CD.
	Name, Server string
	ControlPlane *harness.Cluster
	// Config is Argo CD's direct way there.
	Config *rest.Config

	namespaces []string
	routed     bool

	mu sync.Mutex
	// These hold resources, such as "secrets".
	failing, expired sets.Set[string]
	failures         map[string]int
	// watches holds Argo CD's open watches.
	watches map[*watch]bool
}

type watch struct {
	resource string
	end      context.CancelFunc
}

var hosts atomic.Int64

// NewCluster adds a remote cluster, which Argo CD reaches directly. Given namespaces, it is limited to those.
func (a *ArgoCD) NewCluster(name string, controlPlane *harness.Cluster, namespaces ...string) *Cluster {
	a.t.Helper()
	c := a.newCluster(name, controlPlane, "argocd-manager-"+name)
	c.namespaces = namespaces
	a.putSecret(c, c.Config)
	return c
}

func (a *ArgoCD) newCluster(name string, controlPlane *harness.Cluster, account string) *Cluster {
	ctx := a.t.Context()
	user, err := controlPlane.ServiceAccount(ctx, a.Namespace, account)
	harness.Must(a.t, err)
	harness.Must(a.t, controlPlane.Grant(ctx, user, harness.Rule("*", "*", "*"), rbacv1.PolicyRule{NonResourceURLs: []string{"*"}, Verbs: []string{"*"}}))
	c := &Cluster{
		Name: name, ControlPlane: controlPlane, Config: controlPlane.Config(user),
		failing: sets.New[string](), expired: sets.New[string](), failures: map[string]int{}, watches: map[*watch]bool{},
	}
	host := "127.0.0.1"
	if Real() {
		// HTTPS_PROXY does not apply to 127.0.0.1.
		host = fmt.Sprint(subnet, 1+hosts.Add(1)%250)
	}
	c.Server = harness.NewInterceptor(a.t, controlPlane, host, c.intercept)
	c.Config.Host = c.Server
	a.clusters = append(a.clusters, c)
	return c
}

func (c *Cluster) address() string { return strings.TrimPrefix(c.Config.Host, "https://") }

func (a *ArgoCD) putSecret(c *Cluster, config *rest.Config) {
	a.t.Helper()
	secret := fleet.Secret(c.Name, config)
	secret.Namespace = a.Namespace
	if len(c.namespaces) > 0 {
		secret.Data["namespaces"] = []byte(strings.Join(c.namespaces, ","))
	}
	secrets := a.Hub.Client.CoreV1().Secrets(a.Namespace)
	_, err := secrets.Create(a.t.Context(), secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = secrets.Update(a.t.Context(), secret, metav1.UpdateOptions{})
	}
	harness.Must(a.t, err)
}

// Secret returns a cluster's Secret as it is now.
func (a *ArgoCD) Secret(c *Cluster) *corev1.Secret {
	a.t.Helper()
	secret, err := a.Hub.Client.CoreV1().Secrets(a.Namespace).Get(a.t.Context(), c.Name, metav1.GetOptions{})
	harness.Must(a.t, err)
	return secret
}

// FailLists makes every list of a resource fail with 500, until MendLists.
func (c *Cluster) FailLists(resource string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failing.Insert(resource)
}

// MendLists undoes FailLists.
func (c *Cluster) MendLists(resource string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failing.Delete(resource)
}

// ExpireWatches makes Argo CD list a resource again, as it does every ten minutes. It ends the watches, and tells
// those that resume that their version is too old.
func (c *Cluster) ExpireWatches(resource string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for w := range c.watches {
		if w.resource == resource {
			c.expired.Insert(resource)
			w.end()
		}
	}
}

// Watching reports whether Argo CD has an open watch of a resource.
func (c *Cluster) Watching(resource string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for w := range c.watches {
		if w.resource == resource {
			return true
		}
	}
	return false
}

// FailedLists returns how many of Argo CD's lists of a resource have failed, for any reason.
func (c *Cluster) FailedLists(resource string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failures[resource]
}

var requests = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

func (c *Cluster) intercept(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
	info, err := requests.NewRequestInfo(r)
	fromArgo := strings.HasPrefix(r.UserAgent(), "argocd")
	switch {
	case err == nil && info.Verb == "list":
		c.serveList(w, r, upstream, info.Resource, fromArgo)
	case err == nil && info.Verb == "watch" && fromArgo:
		c.serveWatch(w, r, upstream, info.Resource)
	default:
		upstream.ServeHTTP(w, r)
	}
}

func (c *Cluster) serveList(w http.ResponseWriter, r *http.Request, upstream http.Handler, resource string, fromArgo bool) {
	c.mu.Lock()
	failing := c.failing.Has(resource)
	if fromArgo {
		c.expired.Delete(resource)
	}
	c.mu.Unlock()
	reply := &recorder{ResponseWriter: w}
	if failing {
		writeJSON(reply, http.StatusInternalServerError, statusOf(apierrors.NewInternalError(errors.New(ListFailure))))
	} else {
		upstream.ServeHTTP(reply, r)
	}
	if fromArgo && reply.code >= http.StatusBadRequest && r.Context().Err() == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.failures[resource]++
	}
}

type recorder struct {
	http.ResponseWriter
	code int
}

func (r *recorder) WriteHeader(code int) {
	r.code = code
	r.ResponseWriter.WriteHeader(code)
}

func (c *Cluster) serveWatch(w http.ResponseWriter, r *http.Request, upstream http.Handler, resource string) {
	ctx, end := context.WithCancel(r.Context())
	defer end()
	open := &watch{resource: resource, end: end}
	c.mu.Lock()
	expired := c.expired.Has(resource)
	c.watches[open] = true
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.watches, open)
	}()
	if !expired {
		upstream.ServeHTTP(w, r.WithContext(ctx))
		return
	}
	writeJSON(w, http.StatusOK, struct {
		Type   string        `json:"type"`
		Object metav1.Status `json:"object"`
	}{"ERROR", statusOf(apierrors.NewResourceExpired("too old resource version"))})
}

func statusOf(err *apierrors.StatusError) metav1.Status {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return status
}

func writeJSON[T any](w http.ResponseWriter, code int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value) // fails only if the caller has gone
}
