package openapi

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strings"

	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// convertPaths converts the paths at or under prefix. A source has no say over any other.
func convertPaths(document *spec3.OpenAPI, prefix string) (map[string]spec.PathItem, error) {
	paths := map[string]spec.PathItem{}
	if document.Paths == nil {
		return paths, nil
	}
	c := &pathConverter{components: cmp.Or(document.Components, &spec3.Components{}), sizes: map[*spec3.Parameter]int{}}
	for name, path := range document.Paths.Paths {
		if path == nil || !strings.HasPrefix(name+"/", prefix+"/") {
			continue
		}
		paths[name] = spec.PathItem{VendorExtensible: path.VendorExtensible, PathItemProps: spec.PathItemProps{
			Get: c.operation(path.Get), Put: c.operation(path.Put), Post: c.operation(path.Post),
			Delete: c.operation(path.Delete), Options: c.operation(path.Options), Head: c.operation(path.Head),
			Patch: c.operation(path.Patch), Parameters: c.parameters(path.Parameters),
		}}
	}
	if c.expanded > MaxSourceSize {
		return nil, fmt.Errorf("the document's parameters expand to %d bytes; the limit is %d", c.expanded, MaxSourceSize)
	}
	return paths, nil
}

type pathConverter struct {
	components *spec3.Components
	// expanded counts the bytes of referenced parameters, which are encoded again at each use.
	expanded int64
	sizes    map[*spec3.Parameter]int
}

func (c *pathConverter) resolve(reference spec.Ref) *spec3.Parameter {
	p := c.components.Parameters[strings.TrimPrefix(reference.String(), "#/components/parameters/")]
	if _, measured := c.sizes[p]; p != nil && !measured {
		encoded, _ := p.MarshalJSON() // It has just been decoded.
		c.sizes[p] = len(encoded)
	}
	c.expanded += int64(c.sizes[p])
	return p
}

func (c *pathConverter) operation(in *spec3.Operation) *spec.Operation {
	if in == nil {
		return nil
	}
	out := &spec.Operation{VendorExtensible: in.VendorExtensible, OperationProps: spec.OperationProps{
		ID: in.OperationId, Summary: in.Summary, Description: in.Description, Tags: in.Tags, Deprecated: in.Deprecated,
		Schemes: []string{"https"}, Consumes: []string{"*/*"}, Responses: &spec.Responses{},
	}}
	if body := in.RequestBody; body != nil && len(body.Content) > 0 {
		var schema *spec.Schema
		out.Consumes, schema = splitContent(body.Content)
		out.Parameters = []spec.Parameter{{ParamProps: spec.ParamProps{
			Name: "body", In: "body", Description: body.Description, Required: body.Required, Schema: cmp.Or(schema, &spec.Schema{}),
		}}}
	}
	out.Parameters = append(out.Parameters, c.parameters(in.Parameters)...)

	produced := map[string]*spec3.MediaType{}
	response := func(in *spec3.Response) spec.Response {
		in = cmp.Or(in, &spec3.Response{})
		maps.Copy(produced, in.Content)
		_, schema := splitContent(in.Content)
		// The protobuf form requires a description.
		return spec.Response{ResponseProps: spec.ResponseProps{Description: cmp.Or(in.Description, "Response"), Schema: schema}}
	}
	responses := cmp.Or(in.Responses, &spec3.Responses{})
	out.Responses.StatusCodeResponses = map[int]spec.Response{}
	for code, r := range responses.StatusCodeResponses {
		if code >= 100 && code <= 999 {
			out.Responses.StatusCodeResponses[code] = response(r)
		}
	}
	if responses.Default != nil {
		out.Responses.Default = new(response(responses.Default))
	}
	out.Produces, _ = splitContent(produced)
	return out
}

// splitContent returns the media types, in the order in which the API server lists them, and the first one's schema.
func splitContent(content map[string]*spec3.MediaType) (mediaTypes []string, schema *spec.Schema) {
	order := []string{
		"text/plain", "application/json", "application/yaml", "application/vnd.kubernetes.protobuf", "application/cbor",
		"application/json;stream=watch", "application/vnd.kubernetes.protobuf;stream=watch", "application/cbor-seq",
		"application/json-patch+json", "application/merge-patch+json", "application/strategic-merge-patch+json",
		"application/apply-patch+yaml", "application/apply-patch+cbor",
	}
	mediaTypes = slices.SortedFunc(maps.Keys(content), func(a, b string) int {
		// As unsigned, the index of an unknown type is the greatest.
		return cmp.Or(cmp.Compare(uint(slices.Index(order, a)), uint(slices.Index(order, b))), cmp.Compare(a, b))
	})
	if len(mediaTypes) > 0 && content[mediaTypes[0]] != nil {
		schema = content[mediaTypes[0]].Schema
	}
	return mediaTypes, schema
}

func (c *pathConverter) parameters(in []*spec3.Parameter) (out []spec.Parameter) {
	for _, p := range in {
		if p != nil && p.Ref.GetURL() != nil {
			p = c.resolve(p.Ref)
		}
		if p == nil || p.Name == "" || !slices.Contains([]string{"query", "path", "header"}, p.In) {
			continue
		}
		converted := spec.Parameter{
			VendorExtensible: p.VendorExtensible,
			ParamProps:       spec.ParamProps{Name: p.Name, In: p.In, Description: p.Description, Required: p.Required || p.In == "path"},
			SimpleSchema:     spec.SimpleSchema{Type: "string"},
		}
		if s := p.Schema; s != nil {
			converted.Format, converted.UniqueItems = s.Format, s.UniqueItems
			if len(s.Type) == 1 && slices.Contains([]string{"integer", "number", "boolean"}, s.Type[0]) {
				converted.Type = s.Type[0]
			}
		}
		out = append(out, converted)
	}
	return out
}

// shareParameters moves repeated parameters to the top of the document, under
// the names that the API server gives them. It halves the size of the paths.
func (d *draft) shareParameters() error {
	d.parameters = map[string]spec.Parameter{}
	for _, item := range d.paths {
		lists := [][]spec.Parameter{item.Parameters}
		for _, operation := range operationsOf(&item) {
			lists = append(lists, operation.Parameters)
		}
		for _, list := range lists {
			for i, parameter := range list {
				if !shareable(&parameter) {
					continue
				}
				encoded, err := parameter.MarshalJSON()
				if err != nil {
					return err
				}
				hash := fnv.New64()
				hash.Write(encoded)
				name := parameter.Name + "-" + base64.URLEncoding.EncodeToString(hash.Sum(nil)[:6])
				d.parameters[name] = parameter
				list[i] = spec.Parameter{Refable: spec.Refable{Ref: spec.MustCreateRef("#/parameters/" + name)}}
			}
		}
	}
	return nil
}

func shareable(p *spec.Parameter) bool {
	switch p.Name {
	case "fieldValidation", "dryRun": // kubectl looks for these inline.
		return false
	case "name": // Its description names the kind.
		return false
	}
	if p.In == "body" {
		return isMachinery(target(p.Schema.Ref))
	}
	return !unsafeInName.MatchString(p.Name)
}
