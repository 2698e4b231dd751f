package monitor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"breakwater.dev/breakwater/internal/diagnose"
)

const (
	minProbePause = 10 * time.Second
	maxProbePause = time.Hour
	probeTimeout  = 2 * time.Minute
)

// frozenProbe decides when to look at the API server's own /openapi/v2, which
// can cost it many seconds. It does so only while a CRD is shadowed, the one known
// way to freeze it: at once, after a new CRD with a pause that doubles, and hourly.
type frozenProbe struct {
	fetch    func(context.Context) (diagnose.OpenAPI, error)
	fetching sync.WaitGroup

	mu       sync.Mutex
	inFlight bool
	pause    time.Duration
	last     *probeResult
}

type probeResult struct {
	diagnose.OpenAPI
	err   error
	ended time.Time
}

func (p *frozenProbe) update(ctx context.Context, state *diagnose.State) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !state.HasShadowedCRD() {
		p.last, p.pause = nil, 0
		state.Coverage.Read(diagnose.InputDefinitions)
		return
	}
	if !p.inFlight && p.due(state) {
		p.inFlight, p.pause = true, min(max(2*p.pause, minProbePause), maxProbePause)
		p.fetching.Go(func() { p.probe(ctx) })
	}
	if p.last == nil {
		return
	}
	state.OpenAPI = p.last.OpenAPI
	state.Coverage.Read(diagnose.InputDefinitions)
	if p.last.err != nil {
		state.Coverage.Miss(diagnose.InputDefinitions, p.last.err.Error())
	}
}

func (p *frozenProbe) due(state *diagnose.State) bool {
	if p.last == nil {
		return true
	}
	waited := state.Now.Sub(p.last.ended)
	if waited < p.pause {
		return false
	}
	return waited >= maxProbePause || p.last.err != nil || slices.ContainsFunc(state.CRDs, func(crd diagnose.CRD) bool {
		tooNewThen := p.last.Date.Sub(crd.Established) < diagnose.SchemaLag
		oldEnoughNow := p.last.Date.Add(waited).Sub(crd.Established) > diagnose.SchemaLag
		return tooNewThen && oldEnoughNow
	})
}

func (p *frozenProbe) probe(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	document, err := p.fetchOrRecover(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inFlight, p.last = false, &probeResult{document, err, time.Now()}
}

// fetchOrRecover keeps a document that makes the parser panic from ending the process.
func (p *frozenProbe) fetchOrRecover(ctx context.Context) (document diagnose.OpenAPI, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("reading the API server's OpenAPI v2 failed: %v", cause)
		}
	}()
	return p.fetch(ctx)
}
