package replay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"testing"

	"breakwater.dev/breakwater/internal/budget"
)

type closeCounter struct {
	io.Reader
	closes int
}

func (c *closeCounter) Close() error { c.closes++; return nil }

func withPool(ctx context.Context, limit int64) (context.Context, *budget.Pool) {
	pool := budget.NewPool(2 * limit) // A copy may take half.
	return budget.With(ctx, pool), pool
}

func TestABodyCanBeSentAgain(t *testing.T) {
	for _, c := range []struct {
		size, sent int
		room       int64
		want       error
	}{
		{100, 0, 100, nil}, {100, 40, 100, nil}, {100, 100, 100, nil}, {100, 100, 0, nil}, {1 << 16, 1 << 16, 1<<16 - 1, ErrNoCopy},
		{MaxBytes, MaxBytes, MaxBytes, nil}, {2 * MaxBytes, 40, MaxBytes, nil}, {2 * MaxBytes, MaxBytes + 1, 4 * MaxBytes, ErrNoCopy},
	} {
		content := bytes.Repeat([]byte("0123456789"), c.size/10+1)[:c.size]
		original := &closeCounter{Reader: bytes.NewReader(content)}
		ctx, pool := withPool(t.Context(), c.room)
		r, recording := Record((&http.Request{Body: original, ContentLength: int64(c.size)}).WithContext(ctx))
		if _, err := io.CopyN(io.Discard, r.Body, int64(c.sent)); err != nil {
			t.Fatal(err)
		}
		r.Body.Close()
		if got, whole := recording.Body(); whole != (c.sent == c.size && c.want == nil) || whole && !bytes.Equal(got, content) {
			t.Errorf("%+v: the recording has %d bytes, and whole is %t", c, len(got), whole)
		}

		again, _ := r.GetBody()
		if got, err := io.ReadAll(again); !errors.Is(err, c.want) || err == nil && !bytes.Equal(got, content) {
			t.Errorf("%+v: the second try read %d bytes: %v", c, len(got), err)
		}
		recording.Release()
		early := original.closes
		if again.Close(); early != 0 || original.closes != 1 || pool.Used() != 0 {
			t.Errorf("%+v: it was closed %d times early and %d in all, and holds %d bytes", c, early, original.closes, pool.Used())
		}
	}
}

func TestOneCopyIsSharedAndLosingItCostsOnlyTheSecondTry(t *testing.T) {
	ctx, pool := withPool(t.Context(), 100)
	content := bytes.Repeat([]byte("x"), 100_000)
	r, outer := Record((&http.Request{Body: io.NopCloser(bytes.NewReader(content)), ContentLength: 100_000}).WithContext(ctx))
	defer outer.Release()
	r, inner := Record(r)
	defer inner.Release()
	if _, err := io.CopyN(io.Discard, r.Body, 80); err != nil || pool.Used() != 80 {
		t.Fatalf("80 bytes take %d: %v", pool.Used(), err)
	}
	if rest, err := io.ReadAll(r.Body); err != nil || len(rest) != len(content)-80 {
		t.Errorf("the first try got %d more bytes: %v", len(rest), err)
	}
	if _, whole := outer.Body(); whole || pool.Used() != 0 {
		t.Errorf("the copy is still there, or %d bytes are in use", pool.Used())
	}
}
