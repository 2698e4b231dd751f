package core

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/lists"
)

const (
	maxListRecords = 4096
	// blipPause lets a blip pass before a failed list is repeated.
	blipPause = 500 * time.Millisecond
	// probeSpacing lets the several requests of one rediscovery share a probe. A list that is only
	// forbidden, unwatchable or slow takes nothing away, and is looked at less often.
	probeSpacing, calmSpacing = time.Second, time.Minute
	// firstVerdictWait is how long discovery waits to learn whether a list really fails. It outlasts client-go's ten retries.
	firstVerdictWait = 12 * time.Second
	// laterVerdictWait is how long it waits to learn whether one has recovered.
	laterVerdictWait = 2 * time.Second
)

// sawList takes in what the observer saw of a caller's list.
func (o *observed) sawList(who caller.Caller, list lists.List, sign lists.Sign, now moment) {
	key, sender := listKey{Collection: list.Collection, caller: who.ID}, listCallerOf(who)
	known := o.lists.rows[key]
	switch {
	case sign == lists.Watched:
		o.sawWatch(who, list.Collection, now)
	case sign == lists.SlowPage:
		// It was only slow, whatever a probe with less patience says.
		if known != nil && known.hanging {
			o.lists.update(key, func(r *listRecord) { r.probe, r.hanging = check{}, false })
			delete(o.lent, key)
			o.listWorks(key, now)
		}
	case o.view.value.Versions[list.Resource.GroupVersion()].Stale: // An API that is down as a whole is handled as a whole.
	case known != nil && known.state == failing:
		o.lists.update(key, func(r *listRecord) { r.seen = now.at }) // Repeating it would only double the load.
	// A slow list with no page size may be the heaviest request that the API server has. It fails in the end if it hangs.
	case sign == lists.Silent && (known != nil && known.state == working || list.Limit == 0 && !o.mayBeAggregated(list.Resource.GroupVersion())):
	case known != nil || o.makeRoomForList():
		o.lists.update(key, func(r *listRecord) {
			if r.listCaller, r.limit, r.seen = sender, list.Limit, now.at; known == nil || r.state == working || sign == lists.Failed {
				r.become(suspected, now.at)
			}
			if !r.probe.pending() {
				r.hanging = sign == lists.Silent
				if r.state == suspected || !r.probe.retryAt.After(now.at) {
					r.probe.retryAt = now.at.Add(blipPause)
				}
			}
			o.wantProbe(key, r, who, now)
		})
	}
}

func (o *observed) wantProbe(key listKey, r *listRecord, who caller.Caller, now moment) {
	if r.probe.pending() {
		return
	}
	r.probe.want(now)
	o.lent[key] = who
	if r.waitUntil = now.at.Add(laterVerdictWait); r.state != failing || r.inherited {
		r.waitUntil = now.at.Add(firstVerdictWait)
	}
}

// makeRoomForList drops the record that has been quiet for longest, unless every one is in use.
func (o *observed) makeRoomForList() bool {
	if len(o.lists.rows) < maxListRecords {
		return true
	}
	var oldest listKey
	for key, r := range o.lists.rows {
		inUse := r.probe.running || r.state == failing && caller.IsArgoCD(r.program)
		if other := o.lists.rows[oldest]; !inUse && (other == nil || r.seen.Before(other.seen)) {
			oldest = key
		}
	}
	o.forgetList(oldest)
	return len(o.lists.rows) < maxListRecords
}

func (o *observed) forgetList(key listKey) {
	o.lists.delete(key)
	delete(o.lent, key)
}

func (o *observed) sawWatch(who caller.Caller, collection lists.Collection, now moment) {
	sender := listCallerOf(who)
	for key, known := range o.lists.rows {
		if key.Resource.GroupResource() != collection.Resource.GroupResource() || !known.resembles(sender) || known.program != sender.program {
			continue
		}
		switch {
		case known.state == remembered, known.state == recovered && key.Resource == collection.Resource:
			o.lists.update(key, func(r *listRecord) {
				r.become(recovered, now.at)
				r.steered, r.watchedAgain = false, cmp.Or(r.watchedAgain, now.at)
			})
		case known.state == forbidden && key.Collection == collection:
			o.lists.update(key, func(r *listRecord) { r.become(working, now.at) })
		}
	}
}

// recheckLists repeats, with who's credentials, the lists that have failed for it or for a caller that it resembles.
func (o *observed) recheckLists(who caller.Caller, covers func(schema.GroupVersion) bool, now moment) {
	sender := listCallerOf(who)
	for key, known := range o.lists.share() {
		inDoubt := known.state == failing || known.state == suspected && !known.hanging
		if !inDoubt || !covers(key.Resource.GroupVersion()) || !known.resembles(sender) {
			continue
		}
		ownKey := listKey{Collection: key.Collection, caller: who.ID}
		own := o.lists.rows[ownKey]
		if own != nil && (key != ownKey || now.at.Before(own.probe.retryAt)) || own == nil && !o.makeRoomForList() {
			continue
		}
		o.lists.update(ownKey, func(r *listRecord) {
			if own == nil {
				*r = *known
				r.listCaller, r.probe, r.inherited = sender, check{}, true
				r.steered = r.steered && known.program == sender.program
			}
			if !r.probe.pending() {
				r.hanging = false
			}
			o.wantProbe(ownKey, r, who, now)
		})
	}
}

// offerCredentials lets an ordinary request show whether its caller's lists work again, since Argo CD may not rediscover for hours.
func (o *observed) offerCredentials(who caller.Caller, now moment) {
	sender, due := listCallerOf(who), map[schema.GroupVersion]bool{}
	for key, known := range o.lists.rows {
		if at, wanted := known.lenderWantedAt(now.at); wanted && known.program == sender.program && !now.at.Before(at) {
			o.lists.update(key, func(r *listRecord) { r.offeredAt = now.at })
			own := o.lists.rows[listKey{Collection: key.Collection, caller: who.ID}]
			if own == nil || key.caller == who.ID {
				due[key.Resource.GroupVersion()] = true
			}
		}
	}
	o.recheckLists(who, func(gv schema.GroupVersion) bool { return due[gv] }, now)
}

func (o *observed) listProbed(key listKey, started, now moment, verdict lists.Verdict) {
	if known := o.lists.rows[key]; known == nil || !known.probe.running || known.probe.started != started {
		return
	}
	o.lists.update(key, func(r *listRecord) {
		r.probe.finish(now, nil, retryPace{})
		r.probe.retryAt, r.inherited = now.at.Add(probeSpacing), r.inherited && verdict.Outcome == lists.Unknown
		switch verdict.Outcome {
		case lists.Fails:
			r.become(failing, now.at)
			r.steered, r.storedVersion = caller.IsArgoCD(r.program), o.onlyStoredVersion(key.Resource.GroupResource())
		case lists.Forbidden:
			r.become(forbidden, now.at)
			r.probe.retryAt = now.at.Add(calmSpacing)
		case lists.Unwatchable:
			r.become(unwatchable, now.at)
			r.probe.retryAt = now.at.Add(calmSpacing)
		default:
			return
		}
		r.verdict = verdict
	})
	if r := o.lists.rows[key]; verdict.Outcome == lists.Works {
		o.listWorks(key, now)
	} else if r.inherited || r.state == suspected && !r.steered {
		o.forgetList(key) // Nothing was learned, and the next failure will ask again.
	}
}

// listWorks also clears the records of the caller's earlier tokens.
func (o *observed) listWorks(key listKey, now moment) {
	sender := o.lists.rows[key].listCaller
	for other, known := range o.lists.rows {
		if other.Collection != key.Collection || !known.resembles(sender) || known.state == recovered {
			continue
		}
		o.lists.update(other, func(r *listRecord) {
			if r.steered {
				r.become(recovered, now.at)
			} else {
				r.become(working, now.at)
			}
		})
	}
}

func (o *observed) onlyStoredVersion(resource schema.GroupResource) string {
	if s := o.crds.rows[resource.String()]; s != nil && len(s.summary.Status.StoredVersions) == 1 {
		return s.summary.Status.StoredVersions[0]
	}
	return ""
}

// doubtListsOf is for a CRD that has changed, which may have mended it.
func (o *observed) doubtListsOf(resource schema.GroupResource) {
	for key, known := range o.lists.rows {
		if key.Resource.GroupResource() == resource && known.state == failing {
			o.lists.update(key, func(r *listRecord) { r.state, r.hanging, r.probe.retryAt = suspected, false, time.Time{} })
		}
	}
}

// noteRemembered records that Argo CD was given dead APIs from memory, so that a finding can say when they are back.
func (o *observed) noteRemembered(agent listCaller, down []schema.GroupVersion, now moment) {
	for _, gv := range down {
		if o.view.value == nil || !o.view.value.Versions[gv].Stale {
			continue
		}
		for _, resource := range o.view.value.Watchable(gv) {
			key := listKey{Collection: lists.Collection{Resource: gv.WithResource(resource)}, caller: agent.id}
			if o.lists.rows[key] != nil || o.makeRoomForList() {
				o.lists.update(key, func(r *listRecord) {
					r.listCaller, r.steered, r.verdict = agent, true, lists.Verdict{}
					r.become(remembered, now.at)
				})
			}
		}
	}
}

func (o *observed) alignListsWithView(now moment) {
	view := o.view.value
	for key, known := range o.lists.rows {
		switch stale := view.Versions[key.Resource.GroupVersion()].Stale; {
		case !view.Offers(key.Resource), stale && !known.steered:
			o.forgetList(key)
		case stale && known.state != remembered:
			o.lists.update(key, func(r *listRecord) { r.verdict = lists.Verdict{}; r.become(remembered, now.at) })
		case !stale && known.state == remembered:
			o.lists.update(key, func(r *listRecord) { r.become(recovered, now.at) })
		}
	}
}
