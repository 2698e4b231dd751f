package manifest

import (
	"cmp"
	"errors"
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
	Items firstByte `json:"items"`
}

// firstByte tells what sort of JSON value a field has, and copies none of it. It is zero for a missing field.
type firstByte byte

func (b *firstByte) UnmarshalJSON(value []byte) error {
	*b = firstByte(value[0])
	return nil
}

// value is one JSON value of a file.
type value struct {
	document
	// yaml is the text that it was converted from, if that can tell the lines of its items.
	yaml *document
	// inherited is the type of the items of a typed list, such as a SecretList.
	inherited typeMeta
}

func (r *reader) readDocument(file string, doc document) error {
	values, err := jsonValues(doc)
	for i := 0; err == nil && i < len(values); i++ {
		err = r.add(file, value{document: values[i]})
	}
	if err != nil || len(values) > 0 {
		return err
	}
	read, err := r.readBlockList(file, doc)
	if !errors.Is(err, errParseWhole) {
		return err
	}
	converted, err := doc.toJSON()
	if err = cmp.Or(err, repeatedObject(doc.text, doc.line)); err != nil {
		return err
	}
	whole := value{document: document{converted, doc.line}, yaml: &doc}
	if read.items > 0 {
		return r.addItems(file, whole, read.itemType, read.items)
	}
	return r.add(file, whole)
}

// errParseWhole says that a document is no List, or that its items cannot be parsed one at a time.
var errParseWhole = errors.New("the document must be parsed whole")

// listProgress says how many items of a List have been read.
type listProgress struct {
	items    int
	itemType typeMeta
}

// readBlockList reads a List in YAML with the memory of one item.
func (r *reader) readBlockList(file string, doc document) (read listProgress, err error) {
	rest, items := cutBlockItems(doc)
	if len(items) == 0 {
		return read, errParseWhole
	}
	// Another item may hold the anchor, and a quoted text may hold a line that looks like an entry.
	explain := func(err error) error {
		if len(doc.text) <= maxReparsedBytes || strings.Contains(err.Error(), "unknown anchor") {
			return errParseWhole
		}
		return err
	}
	var head header
	converted, err := rest.toJSON()
	if err = cmp.Or(err, repeatedObject(doc.text, doc.line)); err != nil {
		return read, explain(err)
	}
	if kjson.Unmarshal(converted, &head) != nil || !head.isList() {
		return read, errParseWhole
	}
	read.itemType = r.itemType(fmt.Sprintf("%s:%d", file, doc.line), head)
	for _, item := range items {
		converted, err := item.onlyEntry()
		if err != nil {
			return read, explain(err)
		}
		if err := r.add(file, value{document: document{converted, item.line}, inherited: read.itemType}); err != nil {
			return read, err
		}
		read.items++
	}
	return read, nil
}

func cutListSuffix(kind string) (string, bool) {
	kind = strings.TrimSpace(kind)
	at := len(kind) - len("List")
	if at < 0 || !strings.EqualFold(kind[at:], "List") {
		return "", false
	}
	return strings.TrimSpace(kind[:at]), true
}

// isList goes by the items, as kubectl does, unless the document is a named object of another kind.
func (h header) isList() bool {
	_, suffixed := cutListSuffix(h.Kind)
	return h.Items != 0 && (suffixed || h.Metadata.Name == "" && h.Metadata.GenerateName == "")
}

func (r *reader) itemType(location string, list header) typeMeta {
	kind, _ := cutListSuffix(list.Kind)
	if list.Kind != kind+"List" {
		r.note(location, "reading a document with items as a List, though its kind is not written %q", kind+"List")
	}
	if kind == "" {
		return typeMeta{}
	}
	return typeMeta{list.APIVersion, kind}
}

// add takes in one value, which may be an object, a List or an array.
func (r *reader) add(file string, v value) error {
	switch v.text[0] {
	case 'n':
		return nil
	case '[':
		return r.addItems(file, v, typeMeta{}, 0)
	case '{':
	default:
		return lineError{v.line, "expected a Kubernetes object, but found plain text"}
	}
	var head header
	if err := kjson.Unmarshal(v.text, &head); err != nil {
		return lineError{v.line, decodeProblem(err)}
	}
	head.APIVersion, head.Kind = cmp.Or(head.APIVersion, v.inherited.APIVersion), cmp.Or(head.Kind, v.inherited.Kind)
	location := fmt.Sprintf("%s:%d", file, v.line)
	_, listKind := cutListSuffix(head.Kind)
	switch {
	case head.isList() && head.Items != '[' && head.Items != 'n':
		return lineError{v.line, "items must be a list"}
	case head.isList():
		return r.addItems(file, v, r.itemType(location, head), 0)
	case listKind && head.Metadata.Name == "":
		r.note(location, `ignoring a List that has no "items"`)
		return nil
	case head.typeMeta == typeMeta{} && head.Metadata.Name == "":
		r.note(location, "ignoring a document that has neither apiVersion nor kind")
		return nil
	case strings.TrimSpace(head.Kind) == "":
		return lineError{v.line, "the object has no kind"}
	case strings.TrimSpace(head.APIVersion) == "":
		return lineError{v.line, "the object has no apiVersion"}
	}
	gv, err := schema.ParseGroupVersion(strings.ToLower(strings.TrimSpace(head.APIVersion)))
	if err != nil {
		return lineError{v.line, "apiVersion must be VERSION or GROUP/VERSION"}
	}
	kind := properKind(gv.Group, strings.TrimSpace(head.Kind))
	if kind != head.Kind || gv.String() != head.APIVersion {
		r.note(location, "reading the object as apiVersion %q and kind %q; Kubernetes takes no other letter case and no spaces", gv, kind)
	}
	r.Objects++
	return r.visit(object{
		Object: diagnose.Object{
			Group: gv.Group, Kind: kind, Namespace: head.Metadata.Namespace,
			Name: cmp.Or(head.Metadata.Name, head.Metadata.GenerateName), File: location,
		},
		version: gv.Version, annotations: head.Metadata.Annotations, json: v.text, generated: head.Metadata.Name == "",
	})
}

// addItems takes in the items of a List or an array, but for the first skip.
func (r *reader) addItems(file string, list value, inherited typeMeta, skip int) error {
	items := jsonItems(list.document)
	var lines []int
	if list.yaml != nil {
		lines = list.yaml.itemLines()
	}
	for i := skip; i < len(items); i++ {
		if len(lines) == len(items) {
			items[i].line = lines[i]
		}
		if err := r.add(file, value{document: items[i], inherited: inherited}); err != nil {
			return err
		}
	}
	return nil
}

func decodeProblem(err error) string {
	return "cannot read the object: " + strings.TrimPrefix(err.Error(), "json: ")
}
