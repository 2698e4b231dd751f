package lean

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	gnostic "github.com/google/gnostic-models/openapiv2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	models "k8s.io/kube-openapi/pkg/util/proto"
	"k8s.io/kube-openapi/pkg/util/proto/validation"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/merge"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/test/harness"
)

const kindExtension = "x-kubernetes-group-version-kind"

// A client has loaded one form of the document, as Argo CD loads it.
type client struct {
	kinds  map[schema.GroupVersionKind]models.Schema
	parser *managedfields.GvkParser
	// patches has what kubectl's apply reads from a kind's first PATCH: it chooses between a strategic and a merge patch by that.
	patches map[schema.GroupVersionKind][]string
}

func load(t *testing.T, document *gnostic.Document) *client {
	t.Helper()
	parsed, err := models.NewOpenAPIData(document)
	harness.Must(t, err)
	c := &client{kinds: map[schema.GroupVersionKind]models.Schema{}, patches: map[schema.GroupVersionKind][]string{}}
	c.parser, err = managedfields.NewGVKParser(parsed, false)
	harness.Must(t, err)
	for _, definition := range document.Definitions.AdditionalProperties {
		var kinds []schema.GroupVersionKind
		readKinds(t, definition.Value.VendorExtension, &kinds)
		for _, kind := range kinds {
			c.kinds[kind] = parsed.LookupModel(definition.Name)
		}
	}
	shared := map[string]*gnostic.Parameter{}
	for _, parameter := range document.GetParameters().GetAdditionalProperties() {
		shared["#/parameters/"+parameter.Name] = parameter.Value
	}
	for _, path := range document.Paths.Path {
		var kind schema.GroupVersionKind
		patch := path.Value.Patch
		if readKinds(t, patch.GetVendorExtension(), &kind); kind.Empty() || c.patches[kind] != nil {
			continue
		}
		c.patches[kind] = slices.Clone(patch.Consumes)
		for _, item := range patch.Parameters {
			for _, parameter := range []*gnostic.Parameter{item.GetParameter(), shared[item.GetJsonReference().GetXRef()]} {
				if name := parameter.GetNonBodyParameter().GetQueryParameterSubSchema().GetName(); name == "fieldValidation" || name == "dryRun" {
					c.patches[kind] = append(c.patches[kind], name)
				}
			}
		}
	}
	return c
}

func readKinds[T any](t *testing.T, extensions []*gnostic.NamedAny, into *T) {
	for _, extension := range extensions {
		if extension.Name == kindExtension {
			harness.Must(t, yaml.Unmarshal([]byte(extension.Value.Yaml), into))
		}
	}
}

// A trial is an object as last applied, as now wanted, as others have changed it since, and with a mistake.
type trial struct {
	kind                            schema.GroupVersionKind
	applied, wanted, live, mistaken object
}

// An outcome is what the libraries make of a trial, as text.
type outcome struct {
	PatchOperation                             []string
	Validation, TypedValidation                []string
	StrategicPatch                             string
	StructuredMerge, ServerSideDiff, Extracted string
}

func (c *client) try(tr trial) outcome {
	o := outcome{PatchOperation: c.patches[tr.kind], StrategicPatch: text(c.strategicPatch(tr))}
	parseable := c.parser.Type(tr.kind)
	for _, candidate := range []object{tr.wanted, tr.mistaken} {
		for _, err := range validation.ValidateModel(candidate, c.kinds[tr.kind], tr.kind.Kind) {
			o.Validation = append(o.Validation, withoutDefinition(err))
		}
		var faults typed.ValidationErrors
		if _, err := parseable.FromUnstructured(candidate); errors.As(err, &faults) {
			// The library stops at a map's first unknown field, in random order.
			o.TypedValidation = append(o.TypedValidation, "refused")
			if len(faults) == 1 && !strings.Contains(faults[0].ErrorMessage, "&{") {
				o.TypedValidation = append(o.TypedValidation, faults[0].Error())
			}
		}
	}
	o.StructuredMerge, o.ServerSideDiff, o.Extracted = structuredMerge(parseable, tr)
	return o
}

// A message ends with the name of a definition, which differs. It begins with the field's place in the object, which must not.
var definitionInMessage = regexp.MustCompile(`( in|invalid type for) [^ ]+`)

func withoutDefinition(err error) string {
	return definitionInMessage.ReplaceAllString(err.Error(), "$1")
}

func text(result string, err error) string {
	if err != nil {
		return "failed"
	}
	return result
}

func encode(value any) []byte {
	encoded, _ := json.Marshal(value) // It was decoded from JSON, or generated as such.
	return encoded
}

// strategicPatch is client-side apply: the three-way patch, and its result.
func (c *client) strategicPatch(tr trial) (string, error) {
	lookup := strategicpatch.NewPatchMetaFromOpenAPI(c.kinds[tr.kind])
	patch, err := strategicpatch.CreateThreeWayMergePatch(encode(tr.applied), encode(tr.wanted), encode(tr.live), lookup, true)
	if err != nil {
		return "", err
	}
	patched, err := strategicpatch.StrategicMergePatchUsingLookupPatchMeta(encode(tr.live), patch, lookup)
	return fmt.Sprintf("%s\n%s", patch, patched), err
}

type oneVersion struct{}

func (oneVersion) Convert(value *typed.TypedValue, _ fieldpath.APIVersion) (*typed.TypedValue, error) {
	return value, nil
}

func (oneVersion) IsMissingVersionError(error) bool { return false }

// structuredMerge plays the trial as server-side apply, with a second manager. It returns the three things that
// Argo CD works out from the schema: the predicted object, its server-side diff, and a manager's own fields.
func structuredMerge(parseable *typed.ParseableType, tr trial) (predicted, diff, extracted string) {
	var values []*typed.TypedValue
	for _, o := range []object{{}, tr.applied, tr.live, tr.wanted} {
		value, err := parseable.FromUnstructured(runtime.DeepCopyJSON(o))
		if err != nil {
			return "failed", "", ""
		}
		values = append(values, value)
	}
	updater := (&merge.UpdaterBuilder{Converter: oneVersion{}, ReturnInputOnNoop: true}).BuildUpdater()
	var managers fieldpath.ManagedFields
	var first, live, result *typed.TypedValue
	var comparison *typed.Comparison
	var fields *fieldpath.Set
	var owned []byte
	var err error
	for _, step := range []func(){
		func() {
			first, managers, err = updater.Apply(values[0], values[1], "v", fieldpath.ManagedFields{}, "argocd", true)
		},
		func() { live, managers, err = updater.Update(first, values[2], "v", managers, "other") },
		func() { result, managers, err = updater.Apply(live, values[3], "v", managers, "argocd", true) },
		func() { comparison, err = live.Compare(result) },
		func() { fields, err = result.ToFieldSet() },
		func() { owned, err = ownedBy(managers, "argocd").ToJSON() },
	} {
		if step(); err != nil {
			return "failed", "", ""
		}
	}
	predicted = fmt.Sprintf("%s\n%s\n%s", encode(result.AsValue().Unstructured()), owned, ownedBy(managers, "other"))
	withoutOthers := result.RemoveItems(fields.Difference(ownedBy(managers, "argocd")).Leaves())
	diff = fmt.Sprintf("%s\n%s", comparison, encode(withoutOthers.AsValue().Unstructured()))

	content, _ := result.AsValue().Unstructured().(object)
	stored := &unstructured.Unstructured{Object: content}
	if _, hasMetadata := content["metadata"].(object); !hasMetadata {
		return predicted, diff, ""
	}
	stored.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: "argocd", Operation: metav1.ManagedFieldsOperationApply, FieldsV1: metav1.NewFieldsV1(string(owned))}})
	var own object
	err = managedfields.ExtractInto(stored, *parseable, "argocd", &own, "")
	return predicted, diff, text(string(encode(own)), err)
}

func ownedBy(managers fieldpath.ManagedFields, name string) *fieldpath.Set {
	if managers[name] == nil {
		return fieldpath.NewSet()
	}
	return managers[name].Set()
}
