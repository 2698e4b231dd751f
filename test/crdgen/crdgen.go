// Package crdgen makes CRDs for tests and benchmarks. The same arguments always give the same CRDs,
// and every Kubernetes release that the harness runs accepts them.
package crdgen

import (
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type (
	crd        = apiextensionsv1.CustomResourceDefinition
	schema     = apiextensionsv1.JSONSchemaProps
	properties = map[string]schema
)

// Simple returns a small namespaced CRD whose spec has a string "message" and an integer "size".
// Its resource is the kind in lower case plus "s". The first version is stored; the default is v1.
func Simple(group, kind string, versions ...string) *apiextensionsv1.CustomResourceDefinition {
	if len(versions) == 0 {
		versions = []string{"v1"}
	}
	return define(group, kind, versions, func() schema {
		return object(properties{"spec": object(properties{"message": {Type: "string"}, "size": {Type: "integer"}})})
	})
}

// define calls root once for each version.
func define(group, kind string, versions []string, root func() schema) *crd {
	singular := strings.ToLower(kind)
	result := &crd{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: singular + "s." + group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, ListKind: kind + "List", Singular: singular, Plural: singular + "s"},
			Scope: apiextensionsv1.NamespaceScoped,
		},
	}
	for i, name := range versions {
		versionSchema := root()
		result.Spec.Versions = append(result.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name: name, Served: true, Storage: i == 0,
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: versionSchema.DeepCopy()},
		})
	}
	return result
}

func object(fields properties) schema { return schema{Type: "object", Properties: fields} }

func listOf(item schema) schema {
	return schema{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &item}}
}

func mapOf(value schema) schema {
	return schema{Type: "object", AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true, Schema: &value}}
}

func literal(text string) *apiextensionsv1.JSON { return &apiextensionsv1.JSON{Raw: []byte(text)} }

func addStatus(definition *crd) {
	for i := range definition.Spec.Versions {
		definition.Spec.Versions[i].Subresources = &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}}
	}
}
