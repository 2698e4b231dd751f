// Package budget bounds the memory that clients make the process hold.
//
// Whatever holds memory for a client has a [Claim] on a [Pool]. While the pool has room, any
// client may use all of it. When it is full, the client that holds the most gives something
// up, beginning with what it will miss least. So no client is refused for another's load.
package budget

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// Owner says whom memory is held for. A full pool finds the address that holds the most, then its
// largest cluster, then that cluster's largest caller. A client chooses the last two, so inventing
// names gains it nothing against other addresses.
type Owner struct{ Address, Cluster, Caller string }

// Loss is what a client loses when a claim is revoked. Smaller losses come first.
type Loss int32

const (
	// Extra is something that the request succeeds without, such as a copy of its body.
	Extra Loss = iota
	// Retry costs the client another try, which is safe to make.
	Retry
	// Interruption cuts a reply or a stream short.
	Interruption
	// Outcome may leave the client not knowing whether its write took effect.
	Outcome
)

func (l Loss) String() string { return [...]string{"extra", "retry", "interruption", "outcome"}[l] }

// Pool is an amount of memory that clients share.
type Pool struct {
	limit    int64
	onRevoke func(Owner, Loss)

	mu   sync.Mutex
	root group
	// serial numbers the claims, so that the older of two equal ones goes first.
	serial uint64
}

// group is an address, a cluster or a caller. It exists only while it holds memory.
type group struct {
	parent   *group
	name     string
	bytes    int64
	children map[string]*group
	claims   map[*Claim]struct{}
}

// NewPool returns a pool of limit bytes. It tells onRevoke of each claim that it revokes.
func NewPool(limit int64, onRevoke func(Owner, Loss)) *Pool {
	return &Pool{limit: limit, onRevoke: onRevoke}
}

// Limit returns the size of the pool.
func (p *Pool) Limit() int64 { return p.limit }

// Used returns the sum of all claims.
func (p *Pool) Used() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.root.bytes
}

// Claim is memory held for one purpose. A nil Claim grants any size.
type Claim struct {
	pool   *Pool
	owner  Owner
	loss   atomic.Int32
	revoke func()

	// The pool's lock guards the rest.
	group  *group
	size   int64
	serial uint64
	ended  bool
}

// Claim returns a claim of no size yet. If the pool takes the memory back, it calls revoke
// on a goroutine of its own, perhaps just after [Claim.Release]. revoke may be nil.
func (p *Pool) Claim(owner Owner, loss Loss, revoke func()) *Claim {
	c := &Claim{pool: p, owner: owner, revoke: revoke}
	c.SetLoss(loss)
	return c
}

// SetLoss changes what revoking the claim would cost its owner.
func (c *Claim) SetLoss(loss Loss) { c.loss.Store(int32(loss)) }

// Resize sets the claim's size, and revokes claims until all fit. It never waits. It
// returns false if this claim has been revoked or released, now or earlier.
func (c *Claim) Resize(size int64) bool {
	if c == nil {
		return true
	}
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.ended {
		return false
	}
	if size > p.limit {
		// Revoking others would not help.
		p.takeBack(c)
		return false
	}
	p.record(c, size)
	for p.root.bytes > p.limit {
		p.takeBack(p.root.cheapestOfLargest())
	}
	return !c.ended
}

// Release gives the memory back for good.
func (c *Claim) Release() {
	if c == nil {
		return
	}
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	c.pool.record(c, 0)
	c.ended = true
}

func (p *Pool) takeBack(c *Claim) {
	p.record(c, 0)
	c.ended = true
	loss := Loss(c.loss.Load())
	go func() {
		p.onRevoke(c.owner, loss)
		if c.revoke != nil {
			c.revoke()
		}
	}()
}

// record sets a claim's size in every group above it.
func (p *Pool) record(c *Claim, size int64) {
	if size == c.size {
		return
	}
	if c.size == 0 {
		p.serial++
		c.serial, c.group = p.serial, p.root.child(c.owner.Address).child(c.owner.Cluster).child(c.owner.Caller)
		if c.group.claims == nil {
			c.group.claims = map[*Claim]struct{}{}
		}
		c.group.claims[c] = struct{}{}
	}
	for g := c.group; g != nil; g = g.parent {
		if g.bytes += size - c.size; g.bytes == 0 && g.parent != nil {
			delete(g.parent.children, g.name)
		}
	}
	if c.size = size; size == 0 {
		delete(c.group.claims, c)
		c.group = nil
	}
}

func (g *group) child(name string) *group {
	child := g.children[name]
	if child == nil {
		if g.children == nil {
			g.children = map[string]*group{}
		}
		child = &group{parent: g, name: name}
		g.children[name] = child
	}
	return child
}

// cheapestOfLargest returns the claim to revoke next.
func (g *group) cheapestOfLargest() *Claim {
	for len(g.children) > 0 {
		g = slices.MaxFunc(slices.Collect(maps.Values(g.children)), func(a, b *group) int { return cmp.Compare(a.bytes, b.bytes) })
	}
	var cheapest *Claim
	for c := range g.claims {
		if cheapest == nil || cmp.Or(cmp.Compare(c.loss.Load(), cheapest.loss.Load()), cmp.Compare(cheapest.size, c.size), cmp.Compare(c.serial, cheapest.serial)) < 0 {
			cheapest = c
		}
	}
	return cheapest
}
