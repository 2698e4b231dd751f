package budget

import "context"

// Account lets whatever handles a request claim memory for its client.
type Account struct {
	Pool  *Pool
	Owner Owner
	// Interrupt ends the request.
	Interrupt func()
}

type accountKey struct{}

// WithAccount returns a context for a request that is charged to account.
func WithAccount(ctx context.Context, account *Account) context.Context {
	return context.WithValue(ctx, accountKey{}, account)
}

// ClaimExtra returns a claim for something that ctx's request can do without. revoke may be nil if
// the holder resizes the claim as it goes. A request that no client sent gets a nil Claim.
func ClaimExtra(ctx context.Context, revoke func()) *Claim {
	account, ok := ctx.Value(accountKey{}).(*Account)
	if !ok {
		return nil
	}
	return account.Pool.Claim(account.Owner, Extra, revoke)
}

// ClaimNeeded returns a claim for something that ctx's request cannot do without: revoking it ends the request.
func ClaimNeeded(ctx context.Context, loss Loss) *Claim {
	account, ok := ctx.Value(accountKey{}).(*Account)
	if !ok {
		return nil
	}
	return account.Pool.Claim(account.Owner, loss, account.Interrupt)
}
