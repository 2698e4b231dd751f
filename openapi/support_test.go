package openapi

import (
	"encoding/json"
	"fmt"
	"io"
	"testing"

	gnostic "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/managedfields"
	models "k8s.io/kube-openapi/pkg/util/proto"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"breakwater.dev/breakwater/cache"
)

// v3 wraps definitions, given as the members of a JSON object, in a document.
func v3(definitions string) []byte {
	return fmt.Appendf(nil, `{"openapi":"3.0.0","info":{"title":"Test"},"components":{"schemas":{%s}}}`, definitions)
}

func claims(kind string) string {
	return fmt.Sprintf(`"x-kubernetes-group-version-kind":[{"group":"g","version":"v1","kind":%q}]`, kind)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func extension(path, definitions string) *Fragment {
	return must(FromV3(V3Source{Path: path, JSON: v3(definitions)}))
}

func content(document *cache.Document) []byte { return must(io.ReadAll(document.Reader())) }

// parse holds an assembled document to what clients do with it, in both forms, and returns the JSON form.
func parse(t testing.TB, v2 *V2) *spec.Swagger {
	t.Helper()
	document := &gnostic.Document{}
	if err := proto.Unmarshal(content(must(v2.Protobuf())), document); err != nil {
		t.Fatal(err)
	}
	parsed, err := models.NewOpenAPIData(document)
	if err == nil {
		_, err = managedfields.NewGVKParser(parsed, false)
	}
	if err != nil {
		t.Fatalf("clients refuse the document: %v\n%s", err, content(must(v2.JSON())))
	}
	lean := leanOf(t, v2)
	for _, definition := range document.GetDefinitions().GetAdditionalProperties() {
		if lean.LookupModel(definition.Name) == nil {
			t.Fatalf("the lean form lacks %s", definition.Name)
		}
	}
	swagger := &spec.Swagger{}
	if err := json.Unmarshal(content(must(v2.JSON())), swagger); err != nil {
		t.Fatalf("%v\n%s", err, content(must(v2.JSON())))
	}
	if inJSON, inProtobuf := len(swagger.Definitions), len(document.GetDefinitions().GetAdditionalProperties()); inJSON != inProtobuf {
		t.Fatalf("the JSON form has %d definitions and the protobuf form %d", inJSON, inProtobuf)
	}
	for _, name := range referencesIn(content(must(v2.JSON()))) {
		if _, defined := swagger.Definitions[name]; !defined {
			t.Fatalf("a reference to %s dangles", name)
		}
	}
	return swagger
}

// leanOf holds the lean form to what clients do with it.
func leanOf(t testing.TB, v2 *V2) models.Models {
	t.Helper()
	document := &gnostic.Document{}
	if err := proto.Unmarshal(content(must(v2.Lean())), document); err != nil {
		t.Fatal(err)
	}
	parsed, err := models.NewOpenAPIData(document)
	if err == nil {
		_, err = managedfields.NewGVKParser(parsed, false)
	}
	if err != nil {
		t.Fatalf("clients refuse the lean form: %v", err)
	}
	if listed := len(document.GetDefinitions().GetAdditionalProperties()); listed != len(parsed.ListModels()) {
		t.Fatalf("the lean form has %d definitions under %d names", listed, len(parsed.ListModels()))
	}
	return parsed
}

func assemble(t testing.TB, fragments ...*Fragment) *spec.Swagger {
	t.Helper()
	return parse(t, must(new(Assembler).Assemble("v1.0.0", fragments)))
}

func sameJSON[T any](t testing.TB, got T, want string) {
	t.Helper()
	var expected T
	if err := json.Unmarshal([]byte(want), &expected); err != nil {
		t.Fatal(err)
	}
	if got, want := string(must(json.Marshal(got))), string(must(json.Marshal(expected))); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
