package core

import (
	"context"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/source"
)

// crdSource is an established CRD and its fragments.
type crdSource struct {
	// summary has no schemas.
	summary *cluster.CRD
	// versions holds what was last built, by version name.
	versions map[string]crdVersion
	// building is when the spec that is being built arrived, or zero. next is a spec that waits its turn.
	building timestamp
	next     *wholeCRD
}

type crdVersion struct {
	// fragment is the last good one, or nil. err is why the latest spec gave none.
	fragment *build.Fragment
	built    time.Time
	err      error
}

// wholeCRD is a CRD with its schemas, which may take megabytes.
type wholeCRD struct {
	crd     *cluster.CRD
	arrived timestamp
	// release lets the watch deliver another.
	release func()
}

// unbuiltSince returns when the oldest spec arrived that has yet to be built.
func (s *crdSource) unbuiltSince() timestamp {
	if s.building.isZero() && s.next != nil {
		return s.next.arrived
	}
	return s.building
}

func (o *observed) crdSummaries() (summaries []*cluster.CRD) {
	for _, s := range o.crds.rows {
		summaries = append(summaries, s.summary)
	}
	return summaries
}

// reportCRD runs in the watch, and makes it wait while too many schemas are in memory.
func (c *Core) reportCRD(ctx context.Context, e cluster.CRDEvent) {
	if e.Whole == nil || !apihelpers.IsCRDConditionTrue(e.Summary, apiextensionsv1.Established) {
		summary := e.Summary
		c.report(func(o *observed, now timestamp) { o.removeCRD(summary, now) })
		return
	}
	select {
	case c.wholeCRDs <- struct{}{}:
		c.report(func(o *observed, now timestamp) {
			o.putCRD(e.Summary, &wholeCRD{crd: e.Whole, arrived: now, release: func() { <-c.wholeCRDs }})
		})
	case <-ctx.Done():
	}
}

func (o *observed) removeCRD(summary *cluster.CRD, now timestamp) {
	known := o.crds.rows[summary.Name]
	if known == nil {
		return
	}
	if known.next != nil {
		known.next.release()
	}
	o.crds.delete(summary.Name)
	delete(o.unbuilt, summary.Name)
	o.revision++
	o.noteCRDChange(known.summary, now)
}

func (o *observed) putCRD(summary *cluster.CRD, whole *wholeCRD) {
	known := o.crds.rows[summary.Name]
	// The generation moves only with the spec, so a status or an annotation costs no build.
	sameSpec := known != nil && known.summary.UID == summary.UID && known.summary.Generation == summary.Generation
	o.crds.update(summary.Name, func(s *crdSource) {
		if s.summary = summary; sameSpec {
			whole.release()
			return
		}
		o.noteCRDChange(summary, whole.arrived)
		if s.next != nil {
			s.next.release()
			whole.arrived = s.next.arrived // Those who waited for that spec now wait for this one.
		}
		s.next, o.unbuilt[summary.Name] = whole, true
	})
}

func (o *observed) noteCRDChange(summary *cluster.CRD, now timestamp) {
	// The first list delivers every CRD, and only a young one is news to the API server's v3.
	recent := o.origins != nil || now.at.Sub(summary.CreationTimestamp.Time) < v3Lag
	for _, version := range summary.Spec.Versions {
		gv := schema.GroupVersion{Group: summary.Spec.Group, Version: version.Name}
		if recent {
			o.crdsChanged.update(gv, func(at *timestamp) { *at = now })
		}
		if o.originOf(gv) == source.Aggregated {
			o.targetsOutdated = true
		}
	}
}

func (c *Core) startCRDBuild(ctx context.Context, name string) {
	whole := c.observed.crds.rows[name].next
	c.observed.crds.update(name, func(s *crdSource) { s.building, s.next = whole.arrived, nil })
	arrived := whole.arrived
	spawn(c, func() (map[string]crdVersion, error) {
		defer whole.release()
		versions := map[string]crdVersion{}
		for _, version := range whole.crd.Spec.Versions {
			if version.Served {
				fragment, err := c.config.Builder.CRD(ctx, whole.crd, version.Name)
				versions[version.Name] = crdVersion{fragment: fragment, built: time.Now(), err: err}
			}
		}
		return versions, nil
	}, func(o *observed, _ timestamp, versions map[string]crdVersion, _ error) {
		o.crdBuilt(name, arrived, versions)
	})
}

func (o *observed) crdBuilt(name string, arrived timestamp, versions map[string]crdVersion) {
	if known := o.crds.rows[name]; known == nil || known.building != arrived {
		return // It was deleted meanwhile.
	}
	o.crds.update(name, func(s *crdSource) {
		for version, built := range versions {
			if earlier := s.versions[version]; built.err != nil && earlier.fragment != nil {
				earlier.err = built.err
				versions[version] = earlier
			}
		}
		if s.versions, s.building = versions, (timestamp{}); s.next == nil {
			delete(o.unbuilt, name)
		}
	})
	o.revision++
}
