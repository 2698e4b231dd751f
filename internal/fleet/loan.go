package fleet

import (
	"context"
	"fmt"
	"net/http"
	"sync"
)

// loan holds the tokens that callers have lent for Breakwater's own reads of one cluster.
//
// It keeps to one token for as long as that works, so that a caller with few rights cannot
// take the reads over. The latest other token takes its place when it is refused.
type loan struct {
	mu             sync.Mutex
	current, spare string
	// lent is closed at the next lend. It is nil while no read waits.
	lent chan struct{}
}

// lend takes an Authorization header that the cluster has just accepted.
func (l *loan) lend(authorization string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch l.current {
	case authorization:
	case "":
		l.current = authorization
		if l.lent != nil {
			close(l.lent)
			l.lent = nil
		}
	default:
		l.spare = authorization
	}
}

// borrow waits for a token. Failing instead would make watches back off, and they should resume with the next caller.
func (l *loan) borrow(ctx context.Context) (string, error) {
	for {
		l.mu.Lock()
		if l.current == "" && l.lent == nil {
			l.lent = make(chan struct{})
		}
		current, lent := l.current, l.lent
		l.mu.Unlock()
		if current != "" {
			return current, nil
		}
		select {
		case <-lent:
		case <-ctx.Done():
			return "", fmt.Errorf("waiting for a caller's token, since the cluster's credentials come from a plugin: %w", context.Cause(ctx))
		}
	}
}

// refused notes a 401 or a 403 for a token, and returns another to try, or "".
func (l *loan) refused(token string, status int) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch expired := status == http.StatusUnauthorized; {
	case expired && token == l.current:
		l.current, l.spare = l.spare, ""
	case expired && token == l.spare:
		l.spare = ""
	case token == l.current:
		return l.spare
	}
	return l.current
}

// prefer makes the spare token current, after it has succeeded where the current one was forbidden.
func (l *loan) prefer(token string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if token == l.spare {
		l.current, l.spare = l.spare, l.current
	}
}

// send makes one of Breakwater's own reads with a borrowed token.
func (l *loan) send(r *http.Request, next func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	token, err := l.borrow(r.Context())
	if err != nil {
		return nil, err
	}
	response, err := next(withAuthorization(r, token))
	if err != nil || response.StatusCode != http.StatusUnauthorized && response.StatusCode != http.StatusForbidden {
		return response, err
	}
	other := l.refused(token, response.StatusCode)
	if other == "" || r.Method != http.MethodGet {
		return response, nil
	}
	second, err := next(withAuthorization(r, other))
	switch {
	case err != nil:
		response.Body.Close()
		return nil, err
	case second.StatusCode == http.StatusUnauthorized:
		l.refused(other, http.StatusUnauthorized)
		second.Body.Close()
		return response, nil
	case second.StatusCode < http.StatusBadRequest:
		l.prefer(other)
	}
	response.Body.Close()
	return second, nil
}

func withAuthorization(r *http.Request, authorization string) *http.Request {
	if authorization == "" {
		return r
	}
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", authorization)
	return r
}
