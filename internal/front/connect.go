package front

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/internal/status"
)

// A CONNECT request is one line and a few headers.
const maxConnectBytes = 16 << 10

// TunnelServer is the Server header of each answer to CONNECT, by which a Breakwater knows another, or itself.
const TunnelServer = "Breakwater"

// Tunnels answers HTTP CONNECT, and is the net.Listener of the connections that
// it has accepted. A tunnel ends in whoever serves that listener: the address
// that a caller names is only compared, never dialled.
type Tunnels struct {
	port     net.Listener
	server   *http.Server
	check    TargetCheck
	accepted chan net.Conn
	closed   chan struct{}
	close    func()
}

// A TargetCheck returns nil if callers may have a tunnel to target, which is as TunnelTarget returns it.
type TargetCheck func(target string) *status.Refusal

// NewTunnels accepts the tunnels on port that check allows.
func NewTunnels(port net.Listener, check TargetCheck) *Tunnels {
	t := &Tunnels{port: port, check: check, accepted: make(chan net.Conn), closed: make(chan struct{})}
	t.close = sync.OnceFunc(func() { close(t.closed) })
	t.server = &http.Server{Handler: http.HandlerFunc(t.open), MaxHeaderBytes: maxConnectBytes, ReadTimeout: headerTimeout}
	t.server.SetKeepAlivesEnabled(false)
	return t
}

// Serve answers requests for tunnels until Close. Their connections are strangers to front, like any other.
func (t *Tunnels) Serve(front *Server) error {
	if err := t.server.Serve(doorListener{t.port, front.memory.door}); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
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

func (t *Tunnels) open(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Server", TunnelServer)
	if r.Method != http.MethodConnect {
		w.Header().Set("Allow", http.MethodConnect)
		refuseTunnel(w, r, http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed,
			"this port only tunnels HTTPS; give it to clients as a proxy, and keep the API server's https:// address as the server")
		return
	}
	target, err := TunnelTarget(r.Host)
	if err != nil {
		refuseTunnel(w, r, http.StatusForbidden, metav1.StatusReasonForbidden, fmt.Sprintf("%.256q is not the address of an API server", r.Host))
		return
	}
	if refusal := t.check(target); refusal != nil {
		refusal.Write(w, r)
		return
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		refuseTunnel(w, r, http.StatusInternalServerError, metav1.StatusReasonInternalError, "cannot open a tunnel: "+err.Error())
		return
	}
	// The front sets deadlines of its own, as on any connection that it accepts.
	_ = conn.SetDeadline(time.Time{})
	if _, err := io.WriteString(conn, "HTTP/1.1 200 Connection established\r\nServer: "+TunnelServer+"\r\n\r\n"); err != nil {
		conn.Close()
		return
	}
	select {
	case t.accepted <- tunnel{withEarlyBytes(conn, buffered.Reader), TunnelAddr{target, proxyUser(r)}}:
	case <-t.closed:
		conn.Close()
	}
}

func refuseTunnel(w http.ResponseWriter, r *http.Request, code int, reason metav1.StatusReason, cause string) {
	status.Refusal{Code: code, Reason: reason, Cause: cause}.Write(w, r)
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

// Close closes the port and ends Accept. Tunnels that were accepted stay open.
func (t *Tunnels) Close() error {
	t.close()
	return t.server.Close()
}

// Addr returns the address on which tunnels are asked for.
func (t *Tunnels) Addr() net.Addr { return t.port.Addr() }

// TunnelAddr is the local address of a tunnel. As an address it reaches the TLS handshake and every
// request, through whatever wraps the connection.
type TunnelAddr struct {
	// Target is what the caller asked for.
	Target string
	// User is the user in the caller's address for this proxy. The caller chooses it, so it grants nothing.
	User string
}

// Network implements net.Addr.
func (TunnelAddr) Network() string  { return "tunnel" }
func (a TunnelAddr) String() string { return a.Target }

// proxyUser is empty if there is a password too, since that is meant for some other proxy.
func proxyUser(r *http.Request) string {
	user, password, _ := (&http.Request{Header: http.Header{"Authorization": r.Header["Proxy-Authorization"]}}).BasicAuth()
	if password != "" {
		return ""
	}
	return user
}

type tunnel struct {
	net.Conn
	target TunnelAddr
}

func (t tunnel) LocalAddr() net.Addr { return t.target }

// withEarlyBytes puts back what a client sent without waiting for the reply to CONNECT.
func withEarlyBytes(conn net.Conn, buffered *bufio.Reader) net.Conn {
	if client := asClientConn(conn); buffered.Buffered() > 0 {
		client.in = io.MultiReader(io.LimitReader(buffered, int64(buffered.Buffered())), client.Conn)
	}
	return conn
}
