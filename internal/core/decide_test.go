package core

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/source"
	"breakwater.dev/breakwater/openapi"
)

// summary names what a plan does, and when it wants the next pass.
func (p *plan) summary() string {
	var steps []string
	for _, step := range []struct {
		name string
		is   bool
	}{
		{"catalog", p.checkCatalog}, {"index", p.checkIndex}, {"document", len(p.fetchDocuments) > 0}, {"forget", len(p.forgetDocuments) > 0},
		{"build " + strings.Join(p.buildCRDs, " "), len(p.buildCRDs) > 0}, {"fetch " + strings.Join(p.fetchGroups, " "), len(p.fetchGroups) > 0},
		{"own v3", len(p.buildCRDDocuments) > 0}, {"relist", p.relistCRDs}, {"stuck", p.updateErr != nil}, {"complete", p.completeUpdate},
	} {
		if step.is {
			steps = append(steps, step.name)
		}
	}
	return strings.Join(append(steps, fmt.Sprint("wake in ", p.wakeAt.Sub(p.now.at))), ", ")
}

func TestDecide(t *testing.T) {
	now := timestamp{sequence: 100, at: time.Unix(1000, 0)}
	ago := func(sequence uint64, age time.Duration) timestamp {
		return timestamp{sequence: sequence, at: now.at.Add(-age)}
	}
	confirmed := func(at timestamp) check { return check{wanted: at, started: at, finished: at, confirmed: at} }
	failure, widgets := errors.New("failed"), schema.GroupVersion{Group: "example.com", Version: "v1"}

	// idle is a cluster that was brought up to date a second ago.
	idle := func() *observed {
		o, last := newObserved(Options{}), ago(10, time.Second)
		o.catalog, o.index = checked[*discovery.Catalog]{confirmed(last), &discovery.Catalog{}}, checked[*index]{confirmed(last), &index{}}
		o.watching = true
		o.version.check, o.origins = confirmed(last), &cluster.Origins{}
		o.schema = publishedSchema{assembled: &assembled{}, asOf: last}
		return o
	}
	// asked has just had its catalog confirmed for a request.
	asked := func(o *observed) { o.catalog.check = confirmed(ago(20, 0)) }
	group := func(o *observed, name string, origin source.Origin, state check, hasFragment bool) {
		s := groupSource{check: state, target: target{path: name, gv: schema.GroupVersion{Group: name, Version: "v1"}, origin: origin, hash: "1"}}
		if hasFragment {
			s.fragment = &openapi.Fragment{}
		}
		o.groups.update(name, func(row *groupSource) { *row = s })
	}
	undeliveredCRD := func(o *observed, age time.Duration) {
		asked(o)
		catalog := &discovery.Catalog{Versions: map[schema.GroupVersion]discovery.Version{widgets: {Kinds: map[string]string{"widgets": "Widget"}}}}
		o.update = &schemaUpdate{catalog: catalog, asOf: o.catalog.confirmed, began: ago(21, age)}
	}

	for name, c := range map[string]struct {
		given func(*observed)
		want  string
	}{
		"nothing to do":                           {func(*observed) {}, "wake in 4s"},
		"a poll is due":                           {func(o *observed) { o.index.started = ago(10, 5*time.Second) }, "index, wake in 4s"},
		"a request arrives":                       {func(o *observed) { o.catalog.want(ago(20, 0)) }, "catalog, wake in 4s"},
		"it waits for the running check":          {func(o *observed) { o.catalog.want(ago(20, 0)); o.catalog.running = true }, "wake in 4s"},
		"it waits out a back-off":                 {func(o *observed) { o.catalog.want(ago(20, 0)); o.catalog.retryAt = now.at.Add(time.Second) }, "wake in 1s"},
		"a confirmed catalog completes an update": {asked, "complete, wake in 4s"},
		"not during an assembly":                  {func(o *observed) { asked(o); o.assembling = true }, "wake in 4s"},
		"an update waits for an earlier CRD": {func(o *observed) {
			asked(o)
			o.putCRD(crdOf("example.com", "Widget"), &wholeCRD{arrived: ago(15, 0)})
		}, "build widgets.example.com, wake in 4s"},
		"and not for a later one": {func(o *observed) {
			asked(o)
			o.update = &schemaUpdate{catalog: o.catalog.value, asOf: o.catalog.confirmed, began: ago(21, 0)}
			o.putCRD(crdOf("example.com", "Widget"), &wholeCRD{arrived: ago(22, 0)})
		}, "build widgets.example.com, complete, wake in 4s"},
		"the watch gets a moment":   {func(o *observed) { undeliveredCRD(o, 0) }, "wake in 250ms"},
		"then the CRDs are listed":  {func(o *observed) { undeliveredCRD(o, watchLag) }, "relist, wake in 4s"},
		"what a list lacks is gone": {func(o *observed) { undeliveredCRD(o, watchLag); o.relist = confirmed(ago(30, 0)) }, "complete, wake in 4s"},
		"an update that is not itself stuck keeps its place": {func(o *observed) {
			undeliveredCRD(o, watchLag)
			o.schema.err, o.schema.errAsOf, o.catalog.check = failure, ago(12, 0), confirmed(ago(40, 0))
		}, "relist, wake in 4s"},
		"a backend gets 2 s": {func(o *observed) {
			asked(o)
			group(o, "backend", source.Aggregated, check{wanted: ago(15, time.Second), running: true}, true)
		}, "wake in 1s"},
		"and no more, however long its build takes": {func(o *observed) {
			asked(o)
			group(o, "backend", source.Aggregated, check{wanted: ago(15, 2*time.Second), running: true}, true)
		}, "complete, wake in 4s"},
		"no one waits for a retry": {func(o *observed) {
			asked(o)
			group(o, "backend", source.Aggregated, check{err: failure}, false)
		}, "fetch backend, complete, wake in 4s"},
		"built-in APIs go first": {func(o *observed) {
			group(o, "backend", source.Aggregated, check{wanted: now}, false)
			group(o, "apps", source.BuiltIn, check{wanted: now}, false)
		}, "fetch apps, wake in 4s"},
		"no document goes out without one": {func(o *observed) {
			asked(o)
			group(o, "apps", source.BuiltIn, check{err: failure, retryAt: now.at.Add(time.Second)}, false)
		}, "stuck, wake in 1s"},
		"in an outage one fetch is tried at a time": {func(o *observed) {
			o.groupFailures.inARow = maxGroupFetches
			group(o, "apps", source.BuiltIn, check{err: failure, started: ago(2, time.Second)}, true)
			group(o, "batch", source.BuiltIn, check{err: failure, started: ago(1, time.Minute)}, true)
		}, "fetch batch, wake in 4s"},
		"a stalled v3 document is built here": {func(o *observed) {
			o.crdDocuments.update(pathOf(widgets), func(d *crdDocument) { d.check = check{started: ago(15, 2*time.Second), running: true} })
		}, "own v3, wake in 4s"},
	} {
		o := idle()
		c.given(o)
		first := decide(o, now).summary()
		if diff := cmp.Diff([]string{c.want, c.want}, []string{first, decide(o, now).summary()}); diff != "" {
			t.Errorf("%s, decided twice (-want +got):\n%s", name, diff)
		}
	}
}
