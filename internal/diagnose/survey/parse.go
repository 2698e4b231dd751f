package survey

import (
	"fmt"
	"slices"
	"strings"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	openapiproto "k8s.io/kube-openapi/pkg/util/proto"
	"sigs.k8s.io/yaml"
)

// definitionsByKind lists the definitions that say they describe each kind.
type definitionsByKind map[schema.GroupVersionKind][]string

// parseAsClients runs the parsers that Argo CD does, and alters the document.
// Like Argo CD it first sets aside a kind's second definition: every aggregated
// API that is built on other libraries than the cluster brings its own Status.
func parseAsClients(document *openapiv2.Document) (kinds definitionsByKind, err error) {
	// The parsers trust their input, and this input is under suspicion.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the parser panics: %v", cause)
		}
	}()
	kinds = definitionsByKind{}
	for _, definition := range document.GetDefinitions().GetAdditionalProperties() {
		if definition.Value != nil {
			definition.Value.VendorExtension = slices.DeleteFunc(definition.Value.VendorExtension, func(extension *openapiv2.NamedAny) bool {
				return extension.Name == "x-kubernetes-group-version-kind" && kinds.add(definition.Name, extension.GetValue().GetYaml())
			})
		}
	}
	models, err := openapiproto.NewOpenAPIData(document)
	if err != nil {
		return kinds, err
	}
	_, err = managedfields.NewGVKParser(models, false)
	return kinds, err
}

// add records a definition's kinds, and reports whether one was claimed before.
func (c definitionsByKind) add(definition, encodedKinds string) (repeated bool) {
	var kinds []schema.GroupVersionKind
	// The parsers pass over a malformed list too.
	_ = yaml.Unmarshal([]byte(encodedKinds), &kinds)
	for _, kind := range kinds {
		repeated = repeated || len(c[kind]) > 0
		c[kind] = append(c[kind], definition)
	}
	return repeated
}

// ambiguous describes those of the chosen kinds that have several definitions.
func (c definitionsByKind) ambiguous(chosen func(schema.GroupVersionKind) bool) []string {
	var problems []string
	for kind, definitions := range c {
		// Every server brings these, from whichever release it was built with.
		shared := slices.Contains([]string{"DeleteOptions", "WatchEvent", "Status", "Scale"}, kind.Kind) || strings.HasPrefix(definitions[0], "io.k8s.apimachinery.")
		if len(definitions) > 1 && !shared && chosen(kind) {
			problems = append(problems, fmt.Sprintf("duplicate entry for %s: %v", kind, definitions))
		}
	}
	slices.Sort(problems)
	return problems
}

// largeDefinition is the encoded size from which a definition is worth dropping.
const largeDefinition = 4 << 10

// dropIfSound keeps only the name and the kinds of a definition that parses on its own, as a CRD's does.
// Together those of a large cluster would take a gigabyte.
func dropIfSound(definition *openapiv2.NamedSchema) {
	objectMeta := &openapiv2.NamedSchema{Name: "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta", Value: &openapiv2.Schema{}}
	alone := &openapiv2.Definitions{AdditionalProperties: []*openapiv2.NamedSchema{objectMeta, definition}}
	if _, err := parseAsClients(&openapiv2.Document{Definitions: alone}); err == nil {
		definition.Value = &openapiv2.Schema{VendorExtension: definition.GetValue().GetVendorExtension()}
	}
}
