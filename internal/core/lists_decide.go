package core

import (
	"context"
	"slices"
	"time"

	"breakwater.dev/breakwater/internal/lists"
)

const (
	// maxProbes bounds the lists of one cluster that are being repeated.
	maxProbes = 64
	// hangingTimeout bounds a probe of a list that has hung for [lists.Silence] already. If the
	// caller's own list ends after all, that overrules the probe.
	hangingTimeout = 30 * time.Second
	// recheckInterval is how often a failing list is repeated while its caller sends other requests.
	recheckInterval, offerSpacing = 30 * time.Second, 5 * time.Second

	// failureReportLife is how long a failure is reported with no new evidence. It is remembered for longer,
	// since Argo CD rediscovers at least every 12 hours.
	failureReportLife, failureLife = 30 * time.Minute, 24 * time.Hour
	quietLife                      = 10 * time.Minute
	// A recovery is reported until shortly after the agent watches the kind again, or for an hour if it does not.
	watchedAgainLife, recoveryLife = 2 * time.Minute, time.Hour
)

func (r *listRecord) expiresAt() time.Time {
	switch {
	case r.state == recovered && !r.watchedAgain.IsZero():
		return r.watchedAgain.Add(watchedAgainLife)
	case r.state == recovered:
		return r.since.Add(recoveryLife)
	case r.state == failing, r.state == remembered, r.state == suspected && r.steered:
		return r.seen.Add(failureLife)
	}
	return r.seen.Add(quietLife)
}

func (r *listRecord) isReportedFailing(now time.Time) bool {
	return r.state == failing && now.Before(r.seen.Add(failureReportLife))
}

// lenderWantedAt returns from when the list should be repeated with the credentials of any request of its caller's.
func (r *listRecord) lenderWantedAt(now time.Time) (time.Time, bool) {
	inDoubt := r.state == failing || r.state == suspected && r.steered
	wanted := inDoubt && !r.probe.pending() && now.Before(r.seen.Add(failureReportLife))
	return later(r.probe.retryAt.Add(recheckInterval), r.offeredAt.Add(offerSpacing)), wanted
}

func (p *plan) decideLists(o *observed) {
	room := maxProbes
	for key, r := range o.lists.rows {
		switch {
		case r.probe.running:
			room--
		case r.probe.pending():
			if p.reached(r.probe.retryAt) {
				p.probeLists = append(p.probeLists, key)
			}
		case p.reached(r.expiresAt()):
			p.forgetLists = append(p.forgetLists, key)
		}
		if at, wanted := r.lenderWantedAt(p.now.at); wanted && p.reached(at) && !slices.Contains(p.lendersWanted, r.program) {
			p.lendersWanted = append(p.lendersWanted, r.program)
		}
	}
	slices.SortFunc(p.probeLists, func(a, b listKey) int {
		return o.lists.rows[a].probe.wanted.at.Compare(o.lists.rows[b].probe.wanted.at)
	})
	p.probeLists = p.probeLists[:min(max(room, 0), len(p.probeLists))]
}

func (c *Core) startListProbes(ctx context.Context, p *plan, now moment) {
	o := c.observed
	o.lendersWanted = p.lendersWanted
	for _, key := range p.forgetLists {
		o.forgetList(key)
	}
	for _, key := range p.probeLists {
		o.lists.update(key, func(r *listRecord) { r.probe.start(now) })
		r := o.lists.rows[key]
		probe := lists.Probe{
			List: lists.List{Collection: key.Collection, Limit: r.limit}, Caller: o.lent[key],
			Aggregated: o.mayBeAggregated(key.Resource.GroupVersion()), PageTimeout: lists.PageTimeout,
		}
		if delete(o.lent, key); r.hanging {
			probe.PageTimeout = hangingTimeout
		}
		spawn(c, func() (lists.Verdict, error) {
			if err := c.limiter.WaitN(ctx, lists.RequestsPerProbe); err != nil {
				return lists.Verdict{}, err
			}
			return c.prober.Repeat(ctx, probe), nil
		}, func(o *observed, now moment, verdict lists.Verdict, _ error) {
			o.listProbed(key, r.probe.started, now, verdict)
		})
	}
}
