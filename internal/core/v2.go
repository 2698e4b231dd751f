package core

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/munnerz/goautoneg"

	"breakwater.dev/breakwater/internal/reply"
	"breakwater.dev/breakwater/openapi"
)

type v2Store struct{ *Core }

func (v2Store) Kind() reply.Kind { return reply.OpenAPIV2 }

func (c v2Store) Route(r *http.Request) reply.Lookup {
	if r.URL.Path != "/openapi/v2" {
		return nil
	}
	protobuf, acceptable := negotiate(r, "v2")
	if !acceptable {
		return nil
	}
	return func(ctx context.Context) (reply.Reply, error) {
		s, answer, err := c.currentSchema(ctx, c.now())
		if err != nil {
			return answer, err
		}
		form := s.schema.v2.JSON
		if protobuf {
			form = s.schema.v2.Protobuf
		}
		answer.Document, err = form()
		return answer, err
	}
}

// prepareForms makes the form that client-go asks for before anyone waits for it.
func (c *Core) prepareForms(v2 *openapi.V2) error {
	_, err := v2.Protobuf()
	return err
}

// currentSchema waits for a round whose view was confirmed after asked. If that fails or is
// overdue, the result is the last good schema, and the reply says why it is not confirmed.
func (c *Core) currentSchema(ctx context.Context, asked moment) (*served, reply.Reply, error) {
	ctx, cancel := c.limitFirstWait(ctx, c.Ready())
	defer cancel()
	var unconfirmed error
	s, err := c.ask(ctx, func(o *observed, _ moment) {
		if o.view.want(asked); o.followsIndex {
			o.index.want(asked)
		}
	}, func(s *served, now time.Time) (w waiting) {
		w, unconfirmed = s.schemaOutcome(asked, now)
		return w
	})
	unconfirmed = cmp.Or(err, unconfirmed)
	if s.schema.assembled == nil || cannotFallBack(unconfirmed) {
		return nil, reply.Reply{}, unconfirmed
	}
	return s, reply.Reply{Unconfirmed: unconfirmed, Confirmed: s.schema.asOf.at, Notes: s.schema.notes}, nil
}

// schemaOutcome sets no limit on a round: each check in it has one, and the build of a CRD is worth waiting for.
func (s *served) schemaOutcome(asked moment, now time.Time) (waiting, error) {
	switch {
	case s.schema.asOf.covers(asked):
		return waitOver, nil
	case s.schema.err != nil && s.schema.errAsOf.covers(asked):
		return waitOver, s.schema.err
	case s.view.confirmed.covers(asked):
		return waiting{}, nil
	}
	return s.view.outcome(asked, now, s.schema.assembled != nil)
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
