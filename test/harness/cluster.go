package harness

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"
	aggregator "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset"
)

// ClusterOptions configures a control plane. The zero value is ready to use.
type ClusterOptions struct {
	// Version defaults to Newest.
	Version Version
	// Audit records every request, for AuditEvents.
	Audit bool
	// Names are more names and addresses for the API server's certificate.
	Names []string
	// MountTokens gives each pod its account's token. It needs the serviceaccount controller.
	MountTokens bool
	// Flags are added to kube-apiserver's.
	Flags []string
}

// Cluster is etcd and kube-apiserver, with RBAC and aggregation. It has no nodes, and no
// controllers until StartControllers. It never asks for /openapi/v2 itself, because the first
// request for that decides how the API server fails later.
type Cluster struct {
	// Process is kube-apiserver. It keeps its port and its data across restarts.
	*Process
	Etcd *Process

	Version Version
	URL     string
	// Authority signs the API server's certificate, and the client certificates that it accepts.
	Authority *Authority
	// ProxyAuthority signs the certificate that the API server shows to aggregated API servers.
	ProxyAuthority *Authority

	// Admin is in system:masters, and Nobody has only what every authenticated user has. Both hold
	// static tokens.
	Admin, Nobody User

	// These clients act as Admin, directly.
	Client     kubernetes.Interface
	Dynamic    dynamic.Interface
	Extensions apiextensions.Interface
	Aggregator aggregator.Interface

	workspace *workspace
	etcdURL   string

	mu sync.Mutex
	// others holds the controllers and the peers.
	others []*Process
}

// StartCluster starts a control plane and waits until it is ready. The caller must close it.
func StartCluster(ctx context.Context, options ClusterOptions) (*Cluster, error) {
	workspace, err := newWorkspace("cluster")
	if err != nil {
		return nil, err
	}
	c := &Cluster{
		Process:   &Process{LogPath: workspace.path("kube-apiserver.log")},
		Etcd:      &Process{LogPath: workspace.path("etcd.log")},
		Version:   cmp.Or(options.Version, Newest),
		Admin:     User{Name: "admin", Token: rand.Text()},
		Nobody:    User{Name: "nobody", Token: rand.Text()},
		workspace: workspace,
	}
	if err := c.start(ctx, options); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, options ClusterOptions) (err error) {
	if c.Path, err = ProgramAPIServer.pathAt(ctx, c.Version); err != nil {
		return err
	}
	if c.etcdURL, err = c.startEtcd(ctx); err != nil {
		return err
	}
	credentialFlags, err := c.credentialFlags(options.Names)
	if err != nil {
		return err
	}
	port := c.workspace.port()
	c.URL = "https://" + port.Address()
	c.Args = append(credentialFlags,
		"--etcd-servers="+c.etcdURL,
		"--bind-address=127.0.0.1",
		"--secure-port="+port.String(),
		// Every address that the API server may dial is on loopback, those of Services included.
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=127.9.0.0/24",
		"--kubelet-preferred-address-types=InternalIP",
		"--authorization-mode=RBAC",
		// Otherwise one open watch holds a shutdown up for a minute.
		"--shutdown-watch-termination-grace-period=1s",
	)
	if !options.MountTokens {
		// No controller creates the default ServiceAccount that this plugin demands of a pod.
		c.Args = append(c.Args, "--disable-admission-plugins=ServiceAccount")
	}
	if options.Audit {
		c.Args = append(c.Args, c.auditFlags()...)
	}
	c.Args = append(c.Args, options.Flags...)
	c.Ready = c.ready
	if err := errors.Join(c.workspace.err, c.connect()); err != nil {
		return err
	}
	return c.startInTurn(ctx)
}

func (c *Cluster) startEtcd(ctx context.Context) (url string, err error) {
	if c.Etcd.Path, err = ProgramEtcd.Path(ctx); err != nil {
		return "", err
	}
	url, peerURL := "http://"+c.workspace.port().Address(), "http://"+c.workspace.port().Address()
	c.Etcd.Args = []string{
		"--data-dir=" + c.workspace.path("etcd"),
		"--listen-client-urls=" + url,
		"--advertise-client-urls=" + url,
		"--listen-peer-urls=" + peerURL,
		"--initial-advertise-peer-urls=" + peerURL,
		"--initial-cluster=default=" + peerURL,
		"--heartbeat-interval=200",
		"--election-timeout=1000",
		"--unsafe-no-fsync",
		// This etcd cannot be asked for progress, and the watch cache of a quiet kind would lag for minutes.
		"--experimental-watch-progress-notify-interval=2s",
	}
	c.Etcd.Ready = func(ctx context.Context) error { return probe(ctx, &rest.Config{Host: url}, "/health") }
	return url, c.Etcd.Start(ctx)
}

func (c *Cluster) credentialFlags(names []string) (flags []string, err error) {
	if c.Authority, err = NewAuthority("cluster"); err != nil {
		return nil, err
	}
	if c.ProxyAuthority, err = NewAuthority("front-proxy"); err != nil {
		return nil, err
	}
	serving, servingErr := c.Authority.Server(append([]string{"kubernetes.default.svc"}, names...)...)
	proxy, proxyErr := c.ProxyAuthority.Client("front-proxy-client")
	signingKey, signingErr := keyutil.MakeEllipticPrivateKeyPEM()
	tokens := fmt.Sprintf("%s,%s,1,system:masters\n%s,%s,2\n", c.Admin.Token, c.Admin.Name, c.Nobody.Token, c.Nobody.Name)

	file := c.workspace.file
	signingKeyFile := file("service-account.key", signingKey)
	return []string{
		"--tls-cert-file=" + file("serving.crt", serving.Cert),
		"--tls-private-key-file=" + file("serving.key", serving.Key),
		"--client-ca-file=" + file("ca.crt", c.Authority.PEM),
		"--token-auth-file=" + file("tokens.csv", []byte(tokens)),
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + signingKeyFile,
		"--service-account-signing-key-file=" + signingKeyFile,
		"--proxy-client-cert-file=" + file("proxy.crt", proxy.Cert),
		"--proxy-client-key-file=" + file("proxy.key", proxy.Key),
		"--requestheader-client-ca-file=" + file("proxy-ca.crt", c.ProxyAuthority.PEM),
		"--requestheader-allowed-names=front-proxy-client",
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
	}, errors.Join(servingErr, proxyErr, signingErr)
}

func (c *Cluster) connect() error {
	config := c.Config(c.Admin)
	config.WarningHandler = rest.NoWarnings{}
	var errs [4]error
	c.Client, errs[0] = kubernetes.NewForConfig(config)
	c.Dynamic, errs[1] = dynamic.NewForConfig(config)
	c.Extensions, errs[2] = apiextensions.NewForConfig(config)
	c.Aggregator, errs[3] = aggregator.NewForConfig(config)
	return errors.Join(errs[:]...)
}

func (c *Cluster) ready(ctx context.Context) error {
	if err := probe(ctx, c.Config(c.Admin), "/readyz"); err != nil {
		return err
	}
	// Both of these are created a moment after /readyz passes.
	if _, err := c.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{}); err != nil {
		return err
	}
	_, err := c.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "extension-apiserver-authentication", metav1.GetOptions{})
	return err
}

// Config returns a new configuration with which user reaches the API server directly.
func (c *Cluster) Config(user User) *rest.Config { return user.config(c.URL, c.Authority.PEM) }

// StartControllers runs kube-controller-manager with the named controllers, such as "namespace"
// and "garbagecollector", until the cluster is closed.
func (c *Cluster) StartControllers(ctx context.Context, names ...string) (*Process, error) {
	path, err := ProgramControllerManager.pathAt(ctx, c.Version)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	prefix := c.workspace.path(fmt.Sprintf("controllers-%d", len(c.others)))
	if err := WriteKubeconfig(prefix+".kubeconfig", c.Config(c.Admin)); err != nil {
		return nil, err
	}
	process := &Process{
		Path:    path,
		Args:    []string{"--kubeconfig=" + prefix + ".kubeconfig", "--secure-port=0", "--leader-elect=false"},
		LogPath: prefix + ".log",
	}
	for _, name := range names {
		process.Args = append(process.Args, "--controllers="+name)
	}
	c.others = append(c.others, process)
	return process, process.Start(ctx)
}

// Close kills the control plane and deletes its data.
func (c *Cluster) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, process := range append(c.others, c.Process, c.Etcd) {
		process.Kill()
	}
	return c.workspace.remove()
}
