package build

import (
	"context"
	"sync"

	"breakwater.dev/breakwater/cache"
)

// Form is one encoding of a document, which is made when it is first asked for. The work waits its turn among that of
// all clusters. A request need not: it leaves at its deadline, and the work goes on for the next one.
type Form struct {
	start    func()
	done     chan struct{}
	document *cache.Document
	err      error
}

func newForm(encode func() (*cache.Document, error)) *Form {
	f := &Form{done: make(chan struct{})}
	f.start = sync.OnceFunc(func() {
		go func() {
			defer close(f.done)
			f.document, f.err = Guard(encode)
		}()
	})
	return f
}

// Get returns the document. If that is ready, it does so even after ctx has ended.
func (f *Form) Get(ctx context.Context) (*cache.Document, error) {
	select {
	case <-f.done:
		return f.document, f.err
	default:
	}
	f.start()
	select {
	case <-f.done:
		return f.document, f.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
