package front

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

type recordingConn struct {
	net.Conn
	mu     sync.Mutex
	writes [][]byte
}

func (c *recordingConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writes = append(c.writes, bytes.Clone(p))
	return len(p), nil
}

func TestBatchedWritesArriveWholeAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		under := &recordingConn{}
		conn := &batchConn{Conn: under}
		var want []byte
		write := func() {
			record := bytes.Repeat([]byte{byte(len(want) >> 14)}, 16<<10)
			want = append(want, record...)
			if _, err := conn.Write(record); err != nil {
				t.Fatal(err)
			}
		}
		step := func(what string, records, wantWrites int, then func()) {
			for range records {
				write()
			}
			then()
			under.mu.Lock()
			defer under.mu.Unlock()
			if len(under.writes) != wantWrites || !bytes.Equal(bytes.Join(under.writes, nil), want) {
				t.Fatalf("%s: got %d writes, want %d, or bytes are missing", what, len(under.writes), wantWrites)
			}
		}
		step("with no document", 2, 2, func() {})
		r := httptest.NewRequestWithContext(context.WithValue(t.Context(), clientKey{}, &clientConn{out: conn}), http.MethodGet, "/", nil)
		end := batchWrites(r)
		step("full batches", 16, 4, func() {})
		step("a stalled sender", 3, 5, func() { time.Sleep(2 * batchDelay) })
		step("the end of the document", 3, 6, end)
		step("afterwards", 2, 8, func() {})

		r.ProtoMajor = 2
		end = batchWrites(r)
		step("an HTTP/2 document and the end of its stream", 3, 9, func() { end(); write() })
		finish := func(length int) {
			w := httptest.NewRecorder()
			w.Header().Set("Content-Length", strconv.Itoa(length))
			batchShortReply(w, r)
		}
		finish(maxShortReply)
		step("a short reply, then another write", 3, 11, func() {})
		finish(maxShortReply)
		step("a short reply that came in one write", 1, 12, func() { time.Sleep(2 * batchDelay) })
		for i, length := range []int{0, maxShortReply + 1} {
			finish(length)
			step("a reply with one write left", 1, 13+i, func() {})
		}
	})
}
