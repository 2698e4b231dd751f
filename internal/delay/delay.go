// Package delay has the pauses between one try and the next.
package delay

import (
	"context"
	"math"
	"net/http"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Sleep returns false if ctx ends first.
func Sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}

// Wake ends the pause of a loop that receives from wake, or its next one. The channel needs room for one value.
func Wake(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Backoff returns pauses that double, with jitter, from first to longest.
func Backoff(first, longest time.Duration) wait.Backoff {
	return wait.Backoff{Duration: first, Cap: longest, Factor: 2, Jitter: 0.2, Steps: math.MaxInt}
}

// AskedBy returns the pause in a reply's Retry-After, and whether it has one. Like client-go, it reads only seconds.
func AskedBy(response *http.Response) (pause time.Duration, asked bool) {
	seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	return time.Duration(seconds) * time.Second, err == nil
}
