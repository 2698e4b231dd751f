package budget

import "testing"

func TestOptionalClaimsLeaveHalfOfThePool(t *testing.T) {
	pool := NewPool(10 * Free)
	first, second, needed := pool.Claim(), pool.Claim(), pool.Claim()
	if !first.Try(4*Free) || !first.Try(5*Free) || second.Try(2*Free) || pool.Used() != 5*Free || pool.Full() {
		t.Errorf("%d bytes are held, want half of %d", pool.Used(), pool.Limit())
	}
	if needed.Set(6 * Free); !pool.Full() || !second.Try(Free) {
		t.Errorf("with %d bytes held, the pool must be full and still grant a small claim", pool.Used())
	}
	for _, claim := range []*Claim{first, second, needed, needed} {
		claim.Release()
	}
	if pool.Used() != 0 {
		t.Errorf("%d bytes stay held", pool.Used())
	}
}

func TestARequestOfNoClientHasNoLimit(t *testing.T) {
	if pool := From(t.Context()); !pool.Claim().Try(1<<40) || pool.Full() {
		t.Error("it was refused")
	}
}
