package openapi

import (
	"fmt"

	gnostic "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/managedfields"
	models "k8s.io/kube-openapi/pkg/util/proto"
)

// validate decodes the bytes that clients will get and runs the parsers that
// kubectl, Helm and Argo CD run. Those parsers judge one definition at a time,
// except that references must resolve and a kind must have one definition;
// link keeps both true across fragments, so the whole need not be parsed again.
func validate(definitions []byte, borrowed []string) error {
	document := &gnostic.Document{Definitions: &gnostic.Definitions{}}
	for _, name := range borrowed {
		document.Definitions.AdditionalProperties = append(document.Definitions.AdditionalProperties,
			&gnostic.NamedSchema{Name: name, Value: &gnostic.Schema{}})
	}
	if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(definitions, document); err != nil {
		return fmt.Errorf("clients cannot decode the schema: %w", err)
	}
	parsed, err := models.NewOpenAPIData(document)
	if err == nil {
		_, err = managedfields.NewGVKParser(parsed, false)
	}
	if err != nil {
		return fmt.Errorf("clients cannot parse the schema: %w", err)
	}
	return nil
}
