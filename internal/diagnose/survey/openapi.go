package survey

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"regexp"
	"strings"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/diagnose"
)

func (s *survey) readSchemas(ctx context.Context, apiServicesRead <-chan struct{}) error {
	kinds, err := s.readOpenAPI(ctx, apiServicesRead)
	// An API's first defect is the one reported, so the graver come first.
	for _, api := range s.state.APIServices {
		if problems := kinds.ambiguous(func(kind schema.GroupVersionKind) bool { return kind.GroupVersion() == api.GroupVersion }); len(problems) > 0 {
			s.state.SchemaDefects = append(s.state.SchemaDefects, diagnose.SchemaDefect{GroupVersion: api.GroupVersion, Problems: problems, Ambiguous: true})
		}
		if api.Unavailable == "" {
			s.readV3(ctx, api.GroupVersion, kinds)
		}
	}
	return err
}

// readOpenAPI puts the API server's document through the parsers that Argo CD
// uses. Only if that fails does it fetch the JSON form, to see whom to blame.
func (s *survey) readOpenAPI(ctx context.Context, apiServicesRead <-chan struct{}) (kinds definitionsByKind, err error) {
	definitions := &openapiv2.Definitions{}
	outcome, err := s.raw.scan(ctx, func(entry []byte) error {
		named := &openapiv2.NamedSchema{}
		definitions.AdditionalProperties = append(definitions.AdditionalProperties, named)
		err := proto.Unmarshal(entry, named)
		if err == nil && len(entry) > largeDefinition {
			dropIfSound(named)
		}
		return err
	})
	s.state.OpenAPI = outcome
	s.miss(diagnose.InputDefinitions, "", err)
	s.record(func(state *diagnose.State) { state.Coverage.Read(diagnose.InputDefinitions) })
	<-apiServicesRead

	symptom := "/openapi/v2 fails as protobuf, the form that clients ask for: " + outcome.Failure
	switch {
	case err == nil:
		var parseErr error
		if kinds, parseErr = parseAsClients(&openapiv2.Document{Definitions: definitions}); parseErr == nil {
			return kinds, nil
		}
		symptom = "Clients refuse /openapi/v2: " + parseErr.Error()
	case outcome.Failure == "":
		return nil, err
	}

	document, err := s.raw.readJSON(ctx)
	if err != nil && outcome.Failure != "" {
		// Neither form can be built, so there is no schema to look at.
		return nil, err
	}
	for _, api := range s.state.APIServices {
		if err := document.parsePartOf(api.GroupVersion); err != nil {
			s.state.SchemaDefects = append(s.state.SchemaDefects, diagnose.SchemaDefect{
				GroupVersion: api.GroupVersion, Problems: []string{symptom, "Its part of the document fails on its own: " + err.Error()},
			})
		}
	}
	if len(s.state.SchemaDefects) == 0 {
		s.state.SchemaDefects = []diagnose.SchemaDefect{{Problems: []string{symptom}}}
	}
	return kinds, err
}

// jsonDocument is a v2 document with its parts left encoded.
type jsonDocument struct {
	Swagger     string                     `json:"swagger"`
	Info        json.RawMessage            `json:"info"`
	Paths       map[string]json.RawMessage `json:"paths"`
	Definitions map[string]json.RawMessage `json:"definitions"`
}

func (d *Documents) readJSON(ctx context.Context) (jsonDocument, error) {
	var document jsonDocument
	response, err := d.open(ctx, runtime.ContentTypeJSON)
	if err != nil {
		return document, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(io.LimitReader(response.Body, maxDocumentBytes)).Decode(&document)
	return document, err
}

// parsePartOf parses the paths of one group/version and all that they refer to.
func (d jsonDocument) parsePartOf(gv schema.GroupVersion) error {
	part := jsonDocument{Swagger: d.Swagger, Info: d.Info, Paths: map[string]json.RawMessage{}, Definitions: map[string]json.RawMessage{}}
	var pending []json.RawMessage
	for path, item := range d.Paths {
		if strings.HasPrefix(path+"/", "/apis/"+gv.String()+"/") {
			part.Paths[path] = item
			pending = append(pending, item)
		}
	}
	if len(pending) == 0 {
		return nil
	}
	reference := regexp.MustCompile(`"\$ref":\s*"#/definitions/([^"]+)"`)
	unescapePointer := strings.NewReplacer("~1", "/", "~0", "~")
	for ; len(pending) > 0; pending = pending[1:] {
		for _, match := range reference.FindAllSubmatch(pending[0], -1) {
			written := string(match[1])
			unescaped, _ := url.PathUnescape(written)
			for _, name := range []string{written, unescapePointer.Replace(cmp.Or(unescaped, written))} {
				if definition, ok := d.Definitions[name]; ok && part.Definitions[name] == nil {
					part.Definitions[name] = definition
					pending = append(pending, definition)
				}
			}
		}
	}
	encoded, err := json.Marshal(part)
	if err != nil {
		return err
	}
	// This is also how the API server makes its protobuf.
	document, err := openapiv2.ParseDocument(encoded)
	if err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	_, err = parseAsClients(document)
	return err
}
