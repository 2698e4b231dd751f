package core

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/munnerz/goautoneg"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/caller"
	"breakwater.dev/breakwater/internal/reply"
)

func (c *Core) routeV2(r *http.Request) reply.Lookup {
	protobuf, acceptable := negotiate(r, "v2")
	if !acceptable {
		return nil
	}
	form := jsonForm
	if protobuf {
		form = c.protobufFormFor(caller.ProgramOf(r))
	}
	return func(ctx context.Context) (reply.Reply, error) {
		if protobuf {
			c.lastForm.Store(int32(form))
		}
		own := func(ctx context.Context) (reply.Reply, error) {
			s, answer, err := c.awaitSchema(ctx, c.now(), false)
			if err == nil {
				answer.Document, err = form.of(ctx, s.schema.v2)
			}
			return answer, err
		}
		return race(ctx, c.served.Load().schemaHeadStart(), own, func(ctx context.Context) (reply.Reply, error) { return c.upstreamV2(ctx, form) })
	}
}

// v2Form is one of the forms in which the v2 document is served. The zero value is none.
type v2Form int32

const (
	jsonForm v2Form = iota + 1
	fullForm
	leanForm
)

func (c *Core) protobufFormFor(program string) v2Form {
	if slices.ContainsFunc(c.config.LeanSchemaFor, func(name string) bool { return name != "" && strings.HasPrefix(program, name) }) {
		return leanForm
	}
	return fullForm
}

func (f v2Form) of(ctx context.Context, v2 *build.V2) (*cache.Document, error) {
	switch f {
	case jsonForm:
		return v2.JSON.Get(ctx)
	case leanForm:
		lean, err := v2.Lean.Get(ctx)
		if err == nil && ctx.Err() == nil {
			v2.CountLean(lean)
		}
		if err == nil || ctx.Err() != nil {
			return lean, err
		}
		klog.FromContext(ctx).Error(err, "Cannot make the lean schema, so the full one is served")
	}
	return v2.Protobuf.Get(ctx)
}

// prepareForms makes the protobuf form that was asked for last, before anyone waits for it.
func (c *Core) prepareForms(ctx context.Context, v2 *build.V2) (err error) {
	switch form := v2Form(c.lastForm.Load()); {
	case form == leanForm:
		_, _ = v2.Lean.Get(ctx) // A request that meets the error reports it, and gets the full form.
	case form == fullForm || c.config.PrepareFullV2:
		_, err = v2.Protobuf.Get(ctx)
	}
	return err
}

// awaitSchema waits for an update whose catalog was confirmed after asked. If that fails or is
// overdue, the result is the last good schema, and the reply says why it is not confirmed.
func (c *Core) awaitSchema(ctx context.Context, asked timestamp, withIndex bool) (*served, reply.Reply, error) {
	var unconfirmed error
	s, err := c.ask(ctx, need{arrived: asked, schema: true, index: withIndex}, func(s *served, now time.Time) (w waiting) {
		w, unconfirmed = s.schemaOutcome(asked, now)
		return w
	})
	unconfirmed = cmp.Or(err, unconfirmed)
	if s.schema.assembled == nil || cannotFallBack(unconfirmed) {
		return nil, reply.Reply{}, unconfirmed
	}
	return s, reply.Reply{Unconfirmed: unconfirmed, Confirmed: s.schema.asOf.at, Notes: s.schema.notes}, nil
}

// schemaOutcome sets no limit on an update: each check in it has one, and the build of a CRD is worth waiting for.
func (s *served) schemaOutcome(asked timestamp, now time.Time) (waiting, error) {
	switch {
	case s.schema.asOf.notBefore(asked):
		return waitOver, nil
	case s.schema.err != nil && s.schema.errAsOf.notBefore(asked):
		return waitOver, s.schema.err
	case s.catalog.confirmed.notBefore(asked):
		return waiting{}, nil
	}
	w, err := s.catalog.outcome(asked, now, s.schema.assembled != nil)
	if errors.Is(err, reply.ErrSlow) && s.schemaIsBehind() {
		w.until = asked.at.Add(standInPatience)
		w.over = !now.Before(w.until)
	}
	return w, err
}

// schemaIsBehind reports whether discovery has changed since the schema was confirmed. A caller may have seen a kind that it lacks.
func (s *served) schemaIsBehind() bool {
	for _, d := range s.documents.rows {
		if !s.schema.asOf.notBefore(d.changed) {
			return true
		}
	}
	return s.schema.catalog != s.catalog.value
}

// negotiate chooses between JSON and protobuf as the API server does. It answers an unacceptable request itself.
func negotiate(r *http.Request, version string) (protobuf, acceptable bool) {
	accept := r.Header.Get("Accept")
	if accept == "" {
		return false, true
	}
	prefix := "com.github.proto-openapi.spec." + version
	for _, clause := range goautoneg.ParseAccept(accept) {
		if clause.Type != "application" && clause.Type != "*" {
			continue
		}
		switch clause.SubType {
		case "json", "*":
			return false, true
		case prefix + "@v1.0+protobuf", prefix + ".v1.0+protobuf":
			return true, true
		}
	}
	return false, false
}
