package survey

import (
	"fmt"
	"slices"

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

// ambiguousIn describes the kinds of an API's own that have several definitions.
func (c definitionsByKind) ambiguousIn(gv schema.GroupVersion) []string {
	var problems []string
	for kind, definitions := range c {
		shared := kind.Kind == "DeleteOptions" || kind.Kind == "WatchEvent" || kind.Kind == "Status"
		if kind.GroupVersion() == gv && len(definitions) > 1 && !shared {
			problems = append(problems, fmt.Sprintf("duplicate entry for %s: %v", kind, definitions))
		}
	}
	slices.Sort(problems)
	return problems
}
