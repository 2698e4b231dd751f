package front

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"testing"
)

type closeCounter struct {
	io.Reader
	closes int
}

func (c *closeCounter) Close() error { c.closes++; return nil }

func TestABodyCanBeSentAgain(t *testing.T) {
	for _, c := range []struct {
		size, sent int
		want       error
	}{{size: 100, sent: 0}, {size: 100, sent: 40}, {size: maxReplay, sent: maxReplay}, {size: 2 * maxReplay, sent: 40}, {2 * maxReplay, maxReplay + 1, errBodyGone}} {
		content := bytes.Repeat([]byte("0123456789"), c.size/10+1)[:c.size]
		original := &closeCounter{Reader: bytes.NewReader(content)}
		r, settle := withReplayableBody(&http.Request{Body: original})
		if _, err := io.CopyN(io.Discard, r.Body, int64(c.sent)); err != nil {
			t.Fatal(err)
		}
		r.Body.Close()

		again, _ := r.GetBody()
		if got, err := io.ReadAll(again); !errors.Is(err, c.want) || err == nil && !bytes.Equal(got, content) {
			t.Errorf("%+v: the second try read %d bytes: %v", c, len(got), err)
		}
		settle()
		early := original.closes
		if again.Close(); early != 0 || original.closes != 1 {
			t.Errorf("%+v: it was closed %d times early, and %d in all", c, early, original.closes)
		}
	}
}
