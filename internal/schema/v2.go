package schema

import (
	"context"
	"net/http"

	"github.com/munnerz/goautoneg"

	"breakwater.dev/breakwater/internal/reply"
)

// V2 returns the store for /openapi/v2.
func (s *Schema) V2() reply.Store { return v2Store{s} }

type v2Store struct{ *Schema }

func (v2Store) Kind() reply.Kind { return reply.OpenAPIV2 }

func (s v2Store) Route(r *http.Request) reply.Lookup {
	if r.URL.Path != "/openapi/v2" {
		return nil
	}
	protobuf, acceptable := negotiate(r, "v2")
	if !acceptable {
		return nil
	}
	return func(ctx context.Context) (reply.Reply, error) {
		current, err := s.current(ctx)
		if err != nil {
			return reply.Reply{}, err
		}
		form := current.v2.JSON
		if protobuf {
			form = current.v2.Protobuf
		}
		document, err := form()
		return reply.Reply{Document: document, Unconfirmed: current.unconfirmed, Confirmed: current.confirmed, Notes: current.notes}, err
	}
}

// negotiate chooses between JSON and protobuf as the API server does. Upstream answers an unacceptable request itself.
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
