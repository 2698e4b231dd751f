package manifest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"breakwater.dev/breakwater/internal/diagnose"
)

// object is one Kubernetes object of a manifest.
type object struct {
	diagnose.Object
	version     string
	annotations map[string]string
	json        []byte
	// generated is true if Name is only the object's generateName.
	generated bool
}

type typeMeta struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
}

type header struct {
	typeMeta
	Metadata struct {
		Name         string            `json:"name"`
		GenerateName string            `json:"generateName"`
		Namespace    string            `json:"namespace"`
		Annotations  map[string]string `json:"annotations"`
	} `json:"metadata"`
	Items json.RawMessage `json:"items"`
}

// add takes in one document. The items of a typed list, such as a SecretList,
// inherit their type from it.
func (s *Set) add(file string, doc document, inherited typeMeta) error {
	switch doc.json[0] {
	case 'n':
		return nil
	case '[':
		return s.addItems(file, doc, doc.json, typeMeta{})
	case '{':
	default:
		return lineError{doc.line, "expected a Kubernetes object, but found plain text"}
	}
	var head header
	if err := kjson.Unmarshal(doc.json, &head); err != nil {
		return lineError{doc.line, decodeProblem(err)}
	}
	apiVersion, kind := cmp.Or(head.APIVersion, inherited.APIVersion), cmp.Or(head.Kind, inherited.Kind)
	location := fmt.Sprintf("%s:%d", file, doc.line)
	if itemKind, isList := strings.CutSuffix(kind, "List"); isList && head.Items != nil {
		if itemKind == "" {
			apiVersion = ""
		}
		return s.addItems(file, doc, head.Items, typeMeta{apiVersion, itemKind})
	}
	switch {
	case apiVersion == "" && kind == "" && head.Metadata.Name == "":
		s.Ignored = append(s.Ignored, location)
		return nil
	case kind == "":
		return lineError{doc.line, "the object has no kind"}
	case apiVersion == "":
		return lineError{doc.line, "the object has no apiVersion"}
	}
	gv, err := schema.ParseGroupVersion(apiVersion)
	if err != nil {
		return lineError{doc.line, "apiVersion must be VERSION or GROUP/VERSION"}
	}
	s.objects = append(s.objects, object{
		Object: diagnose.Object{
			Group: gv.Group, Kind: kind, Namespace: head.Metadata.Namespace,
			Name: cmp.Or(head.Metadata.Name, head.Metadata.GenerateName), File: location,
		},
		version: gv.Version, annotations: head.Metadata.Annotations, json: doc.json, generated: head.Metadata.Name == "",
	})
	return nil
}

func (s *Set) addItems(file string, list document, encoded []byte, inherited typeMeta) error {
	var items []json.RawMessage
	if json.Unmarshal(encoded, &items) != nil {
		return lineError{list.line, "items must be a list"}
	}
	lines := list.itemLines()
	for i, item := range items {
		line := list.line
		if len(lines) == len(items) {
			line = lines[i]
		}
		if err := s.add(file, document{json: item, line: line}, inherited); err != nil {
			return err
		}
	}
	return nil
}

func decodeProblem(err error) string {
	return "cannot read the object: " + strings.TrimPrefix(err.Error(), "json: ")
}

// identity is the same for the same object in another file.
func (o object) identity() diagnose.Object {
	o.File = ""
	return o.Object
}

// distinct drops each object that a later one replaces, as applying them would.
func (s *Set) distinct() []object {
	var objects []object
	position := map[diagnose.Object]int{}
	for _, o := range s.objects {
		if i, seen := position[o.identity()]; seen && !o.generated {
			objects[i] = o
			continue
		}
		position[o.identity()] = len(objects)
		objects = append(objects, o)
	}
	return objects
}
