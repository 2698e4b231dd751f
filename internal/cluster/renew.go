package cluster

import (
	"net/http"
	"time"

	"golang.org/x/time/rate"
)

const renewInterval = 10 * time.Second

// renewing retires client-go's connection now and then. It would otherwise stay with an old
// cluster for ever after the address has moved to a new one. Requests under way go on.
type renewing struct {
	next http.RoundTripper
	turn *rate.Limiter
}

func (t *renewing) RoundTrip(r *http.Request) (*http.Response, error) {
	if t.turn.Allow() {
		r = new(*r)
		r.Close = true
	}
	return t.next.RoundTrip(r)
}
