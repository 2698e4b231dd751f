package survey

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/openapi"
)

// v3Patience is short because all of the API server's /openapi/v3 stalls while it waits for one backend.
const v3Patience = 3 * time.Second

// errNotJudged marks a reply that says nothing about the document.
var errNotJudged = errors.New("its OpenAPI v3 document was not read")

// readV3 judges an aggregated API's v3 document with the code by which a running server builds its schema, so that the two agree.
func (s *survey) readV3(ctx context.Context, gv schema.GroupVersion, inV2 definitionsByKind) {
	body, err := s.raw.fetchV3(ctx, gv)
	if err != nil && !errors.Is(err, errNotJudged) {
		// Discovery lists a new API a moment before v3 does.
		delay.Sleep(ctx, time.Second)
		body, err = s.raw.fetchV3(ctx, gv)
	}
	if errors.Is(err, errNotJudged) {
		s.miss(diagnose.InputSchemas, gv.String(), err)
		return
	}
	defect := diagnose.SchemaDefect{GroupVersion: gv, OnlyV3: true, Missing: err != nil}
	if err == nil {
		var fragment *openapi.Fragment
		if fragment, err = openapi.FromV3(openapi.V3Source{Path: strings.TrimPrefix(diagnose.APIPath(gv), "/"), JSON: body}); err == nil {
			for _, repair := range fragment.Repairs() {
				defect.Problems = append(defect.Problems, "To use it, Breakwater would have "+repair)
			}
		}
	}
	if err != nil {
		defect.Problems = []string{err.Error()}
	}
	if len(defect.Problems) == 0 {
		defect = diagnose.SchemaDefect{GroupVersion: gv, Ambiguous: true, Problems: inV2.ambiguous(kindsDefinedIn(body).Has)}
	}
	if len(defect.Problems) > 0 {
		s.state.SchemaDefects = append(s.state.SchemaDefects, defect)
	}
}

func (d *Documents) fetchV3(ctx context.Context, gv schema.GroupVersion) ([]byte, error) {
	brief, cancel := context.WithTimeout(ctx, v3Patience)
	defer cancel()
	var body []byte
	response, err := d.get(brief, d.url.JoinPath("../v3", diagnose.APIPath(gv)), runtime.ContentTypeJSON)
	if err == nil {
		defer response.Body.Close()
		body, err = io.ReadAll(io.LimitReader(response.Body, openapi.MaxSourceSize+1))
	}
	switch {
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%w: %w", errNotJudged, ctx.Err())
	case err != nil && brief.Err() != nil:
		return nil, fmt.Errorf("its OpenAPI v3 document did not arrive within %s", v3Patience)
	case err != nil:
		return nil, err
	case response.StatusCode == http.StatusForbidden, response.StatusCode == http.StatusTooManyRequests:
		return nil, fmt.Errorf("%w: the API server answers %s", errNotJudged, response.Status)
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("the API server answers %s for its OpenAPI v3 document", response.Status)
	}
	return body, nil
}

func kindsDefinedIn(v3 []byte) sets.Set[schema.GroupVersionKind] {
	var document struct {
		Components struct {
			Schemas map[string]struct {
				Kinds []schema.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
			}
		}
	}
	_ = json.Unmarshal(v3, &document) // Clients pass over a malformed list of kinds too.
	kinds := sets.New[schema.GroupVersionKind]()
	for _, definition := range document.Components.Schemas {
		kinds.Insert(definition.Kinds...)
	}
	return kinds
}
