// Package budget counts memory that the process holds for its clients.
//
// It takes nothing back. Whoever is about to hold more asks a [Pool] first, and waits or does
// without if that is full.
package budget

import (
	"context"
	"sync/atomic"
)

// Free is the size up to which a claim is always granted. It is small beside the rest of a request.
const Free = 32 << 10

// Pool is an amount of memory that clients share. A nil Pool is never full.
type Pool struct {
	limit int64
	used  atomic.Int64
}

// NewPool returns a pool of limit bytes.
func NewPool(limit int64) *Pool { return &Pool{limit: limit} }

// Limit returns the size of the pool.
func (p *Pool) Limit() int64 { return p.limit }

// Used returns how much is held, which can be more than the limit.
func (p *Pool) Used() int64 { return p.used.Load() }

// Full reports whether more than the limit is held.
func (p *Pool) Full() bool { return p != nil && p.Used() > p.limit }

type poolKey struct{}

// With returns a context for requests whose bodies are charged to pool.
func With(ctx context.Context, pool *Pool) context.Context {
	return context.WithValue(ctx, poolKey{}, pool)
}

// From returns the pool of ctx's request, or nil if no client sent that.
func From(ctx context.Context) *Pool {
	pool, _ := ctx.Value(poolKey{}).(*Pool)
	return pool
}

// Claim is memory held for one purpose.
type Claim struct {
	pool *Pool
	size atomic.Int64
}

// Claim returns a claim of no size yet.
func (p *Pool) Claim() *Claim { return &Claim{pool: p} }

// Size returns what the claim holds.
func (c *Claim) Size() int64 { return c.size.Load() }

// Set records memory that is held whether or not there is room for it.
func (c *Claim) Set(size int64) {
	if grown := size - c.size.Swap(size); c.pool != nil && grown != 0 {
		c.pool.used.Add(grown)
	}
}

// Try is Set for something that a request can do without, such as a copy of its body. It reports
// whether there was room. Such claims leave half of the pool to what requests need.
func (c *Claim) Try(size int64) bool {
	if c.pool != nil && size > Free && c.pool.Used()+size-c.Size() > c.pool.limit/2 {
		return false
	}
	c.Set(size)
	return true
}

// Release gives the memory back.
func (c *Claim) Release() { c.Set(0) }
