package bed

import (
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/harness"
)

// Relay is another loopback address for a server. It passes bytes on and sees no TLS.
type Relay struct {
	listener net.Listener
	port     *harness.Port
	// silence is held while the relay passes nothing on.
	silence sync.RWMutex
	silent  atomic.Bool
	held    atomic.Int64

	mu    sync.Mutex
	conns map[net.Conn]bool
}

// StartRelay starts a relay to the host and port of a URL. The caller must close it.
func StartRelay(serverURL string) (*Relay, error) {
	port, err := harness.ReservePort()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", port.Address())
	if err != nil {
		port.Release()
		return nil, err
	}
	_, address, _ := strings.Cut(serverURL, "://")
	r := &Relay{listener: listener, port: port, conns: map[net.Conn]bool{}}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			r.track(conn, true)
			go func() {
				defer r.track(conn, false)
				defer conn.Close()
				harness.Splice(relayed{conn, r}, address)
			}()
		}
	}()
	return r, nil
}

func (r *Relay) track(conn net.Conn, open bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if open {
		r.conns[conn] = true
	} else {
		delete(r.conns, conn)
	}
}

// Address returns the relay's host and port.
func (r *Relay) Address() string { return r.port.Address() }

// Config returns direct with the relay's address.
func (r *Relay) Config(direct *rest.Config) *rest.Config {
	config := rest.CopyConfig(direct)
	config.Host = "https://" + r.Address()
	return config
}

// Connections returns how many are open.
func (r *Relay) Connections() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.conns)
}

// Silence makes the relay accept connections and pass nothing on, as a network that drops packets does.
func (r *Relay) Silence() {
	if !r.silent.Swap(true) {
		r.silence.Lock()
	}
}

// Resume undoes Silence.
func (r *Relay) Resume() {
	if r.silent.Swap(false) {
		r.silence.Unlock()
	}
}

// Held returns how often silence has held bytes back.
func (r *Relay) Held() int64 { return r.held.Load() }

// Cut closes every open connection.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for conn := range r.conns {
		conn.Close()
	}
}

// Refuse closes the port and cuts every connection, and keeps the port's number from others.
func (r *Relay) Refuse() {
	r.listener.Close()
	r.Cut()
	r.Resume()
}

// Close ends the relay.
func (r *Relay) Close() {
	r.Refuse()
	r.port.Release()
}

func (r *Relay) awaitSound() {
	if !r.silence.TryRLock() {
		r.held.Add(1)
		r.silence.RLock()
	}
	r.silence.RUnlock()
}

type relayed struct {
	conn  net.Conn
	relay *Relay
}

func (c relayed) Read(p []byte) (int, error) {
	n, err := c.conn.Read(p)
	c.relay.awaitSound()
	return n, err
}

func (c relayed) Write(p []byte) (int, error) {
	c.relay.awaitSound()
	return c.conn.Write(p)
}
