package harness

import (
	"context"
	"io"
	"net"
	"slices"
	"testing"

	"k8s.io/client-go/rest"
)

// Upgrade is a control plane in mid-upgrade: API servers of two releases on one etcd, behind one TCP address.
type Upgrade struct {
	// Cluster runs Previous, and its own clients reach that server alone.
	*Cluster
	// NewURL is the Newest server's own address, and SharedURL the address of both.
	NewURL, SharedURL string

	link *Link
}

// NewUpgrade starts a control plane that lasts as long as the test. Connections go to its two servers in turn.
func NewUpgrade(t testing.TB) *Upgrade {
	t.Helper()
	// The older one starts first, as in an upgrade. Otherwise it would delete the newer one's APIServices.
	u := &Upgrade{Cluster: NewCluster(t, ClusterOptions{Version: Previous})}
	var err error
	u.NewURL, err = u.startPeer(t.Context(), Newest)
	Must(t, err)

	u.link = NewLink(t, u.Cluster, nil)
	u.SharedURL = u.link.URL
	u.Route(Previous, Newest)
	return u
}

// Route sends new connections to the shared address to these releases, in turn. Open ones stay where they are.
func (u *Upgrade) Route(turns ...Version) {
	var servers []string
	for _, version := range turns {
		servers = append(servers, map[Version]string{Previous: u.URL, Newest: u.NewURL}[version])
	}
	u.link.Retarget(servers...)
}

// Shared returns a new configuration with which user reaches the shared address.
func (u *Upgrade) Shared(user User) *rest.Config { return user.config(u.SharedURL, u.Authority.PEM) }

// startPeer runs another API server with the same etcd, keys and users, until the cluster is closed.
func (c *Cluster) startPeer(ctx context.Context, version Version) (url string, err error) {
	path, err := ProgramAPIServer.pathAt(ctx, version)
	if err != nil {
		return "", err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	port := c.workspace.port()
	url = "https://" + port.Address()
	peer := &Process{
		Path:    path,
		Args:    append(slices.Clone(c.Args), "--secure-port="+port.String()),
		LogPath: c.workspace.path("peer-" + port.String() + ".log"),
		Ready:   func(ctx context.Context) error { return probe(ctx, c.Admin.config(url, c.Authority.PEM), "/readyz") },
	}
	c.others = append(c.others, peer)
	return url, peer.Start(ctx)
}

// Splice copies between client and a TCP address until either ends.
func Splice(client io.ReadWriter, address string) {
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(server, client)
		server.Close()
	}()
	_, _ = io.Copy(client, server)
}
