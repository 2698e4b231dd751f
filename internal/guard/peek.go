package guard

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"breakwater.dev/breakwater/internal/budget"
)

var errNoRoom = errors.New("there is no room for it in the memory budget")

// peek reads a whole body of at most limit bytes. Whether or not that works, the body
// that it returns gives the same bytes and the same error as the original would have.
func peek(ctx context.Context, body io.ReadCloser, limit int64) (data []byte, unread io.ReadCloser, err error) {
	if body == nil || body == http.NoBody {
		return nil, body, nil
	}
	// Reading on is optional, but what has been read must be kept until it is passed on.
	reading := &claimingReader{Reader: io.LimitReader(body, limit+1), claim: budget.From(ctx).Claim()}
	data, err = io.ReadAll(reading)
	if len(data) > budget.Free {
		reading.claim.Set(int64(len(data)))
	}
	peeked := &peekedBody{source: body, claim: reading.claim}

	var rest io.Reader = body
	switch {
	case errors.Is(err, errNoRoom):
	case err != nil:
		rest, err = failingReader{err}, fmt.Errorf("it was cut short: %w", err)
	case int64(len(data)) > limit:
		err = fmt.Errorf("it is larger than %d bytes", limit)
	default:
		rest = http.NoBody
	}
	peeked.Reader = io.MultiReader(bytes.NewReader(data), rest)
	return data, peeked, err
}

// claimingReader stops when the budget has no room for what it has read.
type claimingReader struct {
	io.Reader
	claim *budget.Claim
	read  int64
}

func (r *claimingReader) Read(p []byte) (int, error) {
	// io.ReadAll holds the bytes twice when it joins them.
	if r.read > budget.Free && !r.claim.Try(2*r.read) {
		return 0, errNoRoom
	}
	n, err := r.Reader.Read(p)
	r.read += int64(n)
	return n, err
}

type peekedBody struct {
	io.Reader
	source io.Closer
	claim  *budget.Claim
}

func (b *peekedBody) Close() error {
	b.claim.Release()
	return b.source.Close()
}

type failingReader struct{ err error }

func (r failingReader) Read([]byte) (int, error) { return 0, r.err }
