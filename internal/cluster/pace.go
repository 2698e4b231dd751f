package cluster

import (
	"context"
	"io"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// A link is fast if a download of at least telltaleSize takes under a second, plus its size at fastRate.
	telltaleSize, fastRate = 256 << 10, 1 << 20
	// A download of over smallSize occupies the link until it ends, or has been silent for silence.
	smallSize, silence = 64 << 10, time.Second
)

// pacer keeps the downloads behind a build from filling a slow link. HTTP/2 cannot slow a reply that fits its window,
// so the pacer delays requests. Until the link has proved fast, they go one at a time, wait for any
// other large download, and leave the link to callers for as long as they took.
type pacer struct {
	mu        sync.Mutex
	fast      bool
	busyUntil time.Time
}

// wait returns when a background download may start.
func (p *pacer) wait(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		free := p.fast || !time.Now().Before(p.busyUntil)
		if free {
			p.busyUntil = time.Now().Add(silence)
		}
		return free, nil
	})
}

// read reads a reply's body, and learns the link's speed from that.
func (p *pacer) read(body io.Reader, background bool) ([]byte, error) {
	started := time.Now()
	content, err := io.ReadAll(&pacedBody{Reader: body, pacer: p})
	took := time.Since(started)
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(content) >= telltaleSize {
		p.fast = took < time.Second+time.Duration(len(content))*time.Second/fastRate
	}
	if background {
		p.busyUntil = time.Now().Add(took)
	} else if len(content) > smallSize {
		p.busyUntil = time.Now()
	}
	return content, err
}

type pacedBody struct {
	io.Reader
	pacer *pacer
	size  int
}

func (b *pacedBody) Read(into []byte) (int, error) {
	n, err := b.Reader.Read(into)
	if b.size += n; b.size > smallSize {
		b.pacer.mu.Lock()
		defer b.pacer.mu.Unlock()
		b.pacer.busyUntil = time.Now().Add(silence)
	}
	return n, err
}
