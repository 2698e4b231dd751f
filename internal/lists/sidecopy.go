package lists

import (
	"bytes"
	"io"
	"sync"
	"sync/atomic"
)

// maxUnread bounds the bytes that all side copies of the process hold together.
const maxUnread = 8 << 20

var unread atomic.Int64

// sideCopy hands a reply's bytes to a second reader. The writer never waits:
// if the readers fall too far behind, the copy is given up. A nil copy takes no bytes.
type sideCopy struct {
	mu            sync.Mutex
	changed       sync.Cond
	pending       bytes.Buffer
	ended, gaveUp bool
}

func newSideCopy() *sideCopy {
	c := &sideCopy{}
	c.changed.L = &c.mu
	return c
}

func (c *sideCopy) write(p []byte) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.changed.Signal()
	if c.ended {
		return
	}
	c.pending.Write(p)
	if unread.Add(int64(len(p))) > maxUnread {
		c.ended, c.gaveUp = true, true
	}
}

// end says that no more bytes will come. Unless the reply was whole, the copy says nothing about it.
func (c *sideCopy) end(whole bool) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.changed.Signal()
	c.ended, c.gaveUp = true, c.gaveUp || !whole
}

func (c *sideCopy) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.pending.Len() == 0 && !c.ended {
		c.changed.Wait()
	}
	if c.gaveUp {
		return 0, io.ErrUnexpectedEOF
	}
	n, err := c.pending.Read(p)
	unread.Add(int64(-n))
	return n, err
}

// discard is for the reader, when it has finished. It reports whether the copy had been given up.
func (c *sideCopy) discard() (gaveUp bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	unread.Add(int64(-c.pending.Len()))
	c.pending, c.ended = bytes.Buffer{}, true
	return c.gaveUp
}
