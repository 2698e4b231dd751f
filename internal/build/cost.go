package build

import (
	"bytes"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// What a build holds at its peak, in bytes, for each part of its input.
const (
	costPerByte   = 8
	costPerSchema = 1536
	costPerValue  = 512
)

// costOfJSON counts braces and commas inside strings too, which errs on the safe side.
func costOfJSON(body []byte) int64 {
	schemas := bytes.Count(body, []byte("{")) + bytes.Count(body, []byte("null"))
	return costPerByte*int64(len(body)) + costPerSchema*int64(schemas) + costPerValue*int64(bytes.Count(body, []byte(",")))
}

// costOfCRD takes a CRD with one version, and the length of its encoding.
func costOfCRD(crd *apiextensionsv1.CustomResourceDefinition, size int) int64 {
	const routes = 2 << 20
	cost := routes + costPerByte*int64(size)
	if validation := crd.Spec.Versions[0].Schema; validation != nil {
		// The API server's builder converts each schema through three more types.
		cost += 3 * costOfSchema(validation.OpenAPIV3Schema)
	}
	return cost
}

func costOfSchema(s *apiextensionsv1.JSONSchemaProps) int64 {
	if s == nil {
		return 0
	}
	cost := costPerSchema + costPerValue*int64(len(s.Enum)+len(s.Required)) + costOfSchema(s.Not)
	for _, property := range s.Properties {
		cost += costOfSchema(&property)
	}
	for _, list := range [][]apiextensionsv1.JSONSchemaProps{s.AllOf, s.AnyOf, s.OneOf} {
		for i := range list {
			cost += costOfSchema(&list[i])
		}
	}
	if s.Items != nil {
		cost += costOfSchema(s.Items.Schema)
	}
	if s.AdditionalProperties != nil {
		cost += costOfSchema(s.AdditionalProperties.Schema)
	}
	return cost
}
