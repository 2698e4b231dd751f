package hotloop

import (
	"slices"
	"time"

	"breakwater.dev/breakwater/internal/diagnose"
)

// Fights returns the loops in which field managers keep taking a field from each other. It is for kinds
// whose objects may be busy for good reason, and needs no more than the metadata in [Detector.Changed].
func (d *Detector) Fights() []diagnose.WriteLoop {
	loops := d.Loops()
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.DeleteFunc(loops, func(loop diagnose.WriteLoop) bool {
		o := loop.Object
		h := d.histories[Ref{Group: o.Group, Resource: o.Resource, Namespace: o.Namespace, Name: o.Name}]
		return h == nil || h.takeovers.within(time.Now(), memorySeconds) < reportAfter*busyEvents
	})
}
