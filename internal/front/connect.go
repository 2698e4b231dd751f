package front

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Tunnels answers HTTP CONNECT, and is the net.Listener of the connections that
// it has accepted. A tunnel ends in whoever serves that listener: the address
// that a caller names is only compared, never dialled.
type Tunnels struct {
	addr     net.Addr
	targets  []string
	accepted chan net.Conn
	closed   chan struct{}
	close    func()
}

// NewTunnels accepts tunnels to the given targets, each as TunnelTarget returns
// it. addr is the address on which the handler is served.
func NewTunnels(addr net.Addr, targets []string) *Tunnels {
	closed := make(chan struct{})
	return &Tunnels{
		addr:     addr,
		targets:  targets,
		accepted: make(chan net.Conn),
		closed:   closed,
		close:    sync.OnceFunc(func() { close(closed) }),
	}
}

// TunnelTarget returns the one spelling of HOST or HOST:PORT. The port defaults to 443.
func TunnelTarget(address string) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(address, "["), "]"), "443"
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if ip, ipErr := netip.ParseAddr(host); ipErr == nil {
		host = ip.Unmap().String()
	} else if host = strings.ToLower(strings.TrimSuffix(host, ".")); !isHostName(host) {
		host = ""
	}
	if err != nil || number == 0 || host == "" {
		return "", fmt.Errorf("%q is not HOST or HOST:PORT", address)
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}

func isHostName(host string) bool {
	return strings.Trim(host, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == ""
}

func (t *Tunnels) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodConnect {
		w.Header().Set("Allow", http.MethodConnect)
		refuseTunnel(w, http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed,
			"this port only tunnels HTTPS; give it to clients as a proxy, and keep the API server's https:// address as the server")
		return
	}
	if target, err := TunnelTarget(r.Host); err != nil || !slices.Contains(t.targets, target) {
		refuseTunnel(w, http.StatusForbidden, metav1.StatusReasonForbidden,
			fmt.Sprintf("%.256q is not its API server; if that is another name for it, add it with --proxy-target", r.Host))
		return
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		refuseTunnel(w, http.StatusInternalServerError, metav1.StatusReasonInternalError, "cannot open a tunnel: "+err.Error())
		return
	}
	// The front sets deadlines of its own, as on any connection that it accepts.
	_ = conn.SetDeadline(time.Time{})
	if _, err := io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		conn.Close()
		return
	}
	select {
	case t.accepted <- withEarlyBytes(conn, buffered.Reader):
	case <-t.closed:
		conn.Close()
	}
}

func refuseTunnel(w http.ResponseWriter, code int32, reason metav1.StatusReason, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Connection", "close")
	w.WriteHeader(int(code))
	_ = json.NewEncoder(w).Encode(metav1.Status{
		TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"},
		Status:   metav1.StatusFailure,
		Code:     code,
		Reason:   reason,
		Message:  "breakwater: " + message,
	})
}

// Accept returns the next tunnel.
func (t *Tunnels) Accept() (net.Conn, error) {
	select {
	case conn := <-t.accepted:
		return conn, nil
	case <-t.closed:
		return nil, net.ErrClosed
	}
}

// Close ends Accept. Tunnels that were accepted stay open.
func (t *Tunnels) Close() error {
	t.close()
	return nil
}

// Addr returns the address on which tunnels are asked for.
func (t *Tunnels) Addr() net.Addr { return t.addr }

// withEarlyBytes puts back what a client sent without waiting for the reply to CONNECT.
func withEarlyBytes(conn net.Conn, buffered *bufio.Reader) net.Conn {
	if buffered.Buffered() == 0 {
		return conn
	}
	return &prefixedConn{Conn: conn, reader: io.MultiReader(io.LimitReader(buffered, int64(buffered.Buffered())), conn)}
}

type prefixedConn struct {
	net.Conn
	reader io.Reader
}

func (c *prefixedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
