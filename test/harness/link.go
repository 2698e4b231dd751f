package harness

import (
	"bytes"
	"context"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/rest"
)

// Link is the network between a client and a server: another loopback address for the server, with
// faults that switch while it runs. It passes bytes on and sees no TLS.
type Link struct {
	URL string

	cluster  *Cluster
	listener net.Listener
	port     *Port
	delay    atomic.Int64
	// toServer and toClient limit all connections together, as one cable does.
	toServer, toClient *rate.Limiter
	// silence is held while the link passes nothing on.
	silence               sync.RWMutex
	silent                atomic.Bool
	held, dials, received atomic.Int64

	mu      sync.Mutex
	targets []string
	flows   map[*flow]bool
}

// flow is one connection over a Link.
type flow struct {
	ctx       context.Context
	cut       context.CancelFunc
	forgotten atomic.Bool
}

// linkChunk is the most that a Link passes on at once.
const linkChunk = 16 << 10

// StartLink starts a link to the host and port of a URL. The caller must close it.
func StartLink(serverURL string) (*Link, error) {
	port, err := ReservePort()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", port.Address())
	if err != nil {
		port.Release()
		return nil, err
	}
	l := &Link{
		URL: "https://" + port.Address(), listener: listener, port: port, targets: []string{serverURL}, flows: map[*flow]bool{},
		toServer: rate.NewLimiter(rate.Inf, linkChunk), toClient: rate.NewLimiter(rate.Inf, linkChunk),
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.accept(client)
		}
	}()
	return l, nil
}

// Address returns the link's host and port.
func (l *Link) Address() string { return l.port.Address() }

// Route returns direct with the link's address.
func (l *Link) Route(direct *rest.Config) *rest.Config {
	config := rest.CopyConfig(direct)
	config.Host = l.URL
	return config
}

// Shape sets the round trip, and the rate in each direction, for open connections too. A rate of 0 is no limit.
func (l *Link) Shape(roundTrip time.Duration, bitsPerSecond int) {
	l.delay.Store(int64(roundTrip / 2))
	limit, bytesPerSecond := rate.Inf, bitsPerSecond/8
	if bitsPerSecond > 0 {
		limit = rate.Limit(bytesPerSecond)
	}
	for _, direction := range []*rate.Limiter{l.toServer, l.toClient} {
		direction.SetLimit(limit)
		direction.SetBurst(max(linkChunk, bytesPerSecond/100)) // A late timer then costs no throughput.
	}
}

// Retarget sends new connections to these servers, in turn. Open ones stay where they are.
func (l *Link) Retarget(serverURLs ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.targets = serverURLs
}

// Forget drops all further bytes of the open connections and tells neither end, as a NAT that has lost its table does.
// New connections work.
func (l *Link) Forget() { l.eachFlow(func(f *flow) { f.forgotten.Store(true) }) }

// Cut closes every open connection.
func (l *Link) Cut() { l.eachFlow(func(f *flow) { f.cut() }) }

// Silence makes the link accept connections and pass nothing on until Resume, as a network that drops packets does.
func (l *Link) Silence() {
	if !l.silent.Swap(true) {
		l.silence.Lock()
	}
}

// Resume undoes Silence.
func (l *Link) Resume() {
	if l.silent.Swap(false) {
		l.silence.Unlock()
	}
}

// Refuse closes the port and cuts every connection, and keeps the port's number from others.
func (l *Link) Refuse() {
	l.listener.Close()
	l.Cut()
	l.Resume()
}

// Close ends the link.
func (l *Link) Close() {
	l.Refuse()
	l.port.Release()
}

// Connections returns how many are open.
func (l *Link) Connections() (open int) {
	l.eachFlow(func(*flow) { open++ })
	return open
}

// Dials returns how many connections the link has accepted.
func (l *Link) Dials() int64 { return l.dials.Load() }

// Received returns how many bytes the link has passed to clients.
func (l *Link) Received() int64 { return l.received.Load() }

// Held returns how often Silence has held bytes back, or Forget has dropped them.
func (l *Link) Held() int64 { return l.held.Load() }

func (l *Link) eachFlow(do func(*flow)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for f := range l.flows {
		do(f)
	}
}

func (l *Link) accept(client net.Conn) {
	f := &flow{}
	f.ctx, f.cut = context.WithCancel(context.Background())
	l.dials.Add(1)
	l.mu.Lock()
	defer l.mu.Unlock()
	_, address, _ := strings.Cut(l.targets[0], "://")
	l.targets = slices.Concat(l.targets[1:], l.targets[:1])
	l.flows[f] = true
	context.AfterFunc(f.ctx, func() {
		client.Close()
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.flows, f)
	})
	go func() {
		time.Sleep(2 * time.Duration(l.delay.Load())) // TCP's handshake.
		server, err := net.Dial("tcp", address)
		if err != nil {
			f.cut()
			return
		}
		context.AfterFunc(f.ctx, func() { server.Close() })
		go l.carry(f, client, server, l.toServer, new(atomic.Int64))
		l.carry(f, server, client, l.toClient, &l.received)
	}()
}

// carry is one direction of a flow.
func (l *Link) carry(f *flow, from, to net.Conn, limit *rate.Limiter, count *atomic.Int64) {
	type chunk struct {
		data    []byte
		arrival time.Time
	}
	// Its 4 MiB are more than is under way at 200 Mbit/s and 300 ms.
	underWay := make(chan chunk, 256)
	go func() {
		defer close(underWay)
		for buffer := make([]byte, linkChunk); ; {
			n, err := from.Read(buffer)
			if err != nil || limit.WaitN(f.ctx, n) != nil {
				return
			}
			underWay <- chunk{bytes.Clone(buffer[:n]), time.Now().Add(time.Duration(l.delay.Load()))}
		}
	}()
	for c := range underWay {
		time.Sleep(time.Until(c.arrival))
		l.awaitSound()
		if f.forgotten.Load() {
			l.held.Add(1)
			continue
		}
		count.Add(int64(len(c.data)))
		if _, err := to.Write(c.data); err != nil {
			f.cut()
		}
	}
	if l.awaitSound(); !f.forgotten.Load() {
		f.cut()
	}
}

func (l *Link) awaitSound() {
	if !l.silence.TryRLock() {
		l.held.Add(1)
		l.silence.RLock()
	}
	l.silence.RUnlock()
}
