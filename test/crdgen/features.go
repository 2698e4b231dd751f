package crdgen

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"
)

// FeatureGroup is the group of the CRDs that Features returns.
const FeatureGroup = "features.example.com"

// Features returns small CRDs that between them use every feature of a CRD's schema and versions.
// Kubernetes 1.29 accepts them, and drops the selectable fields.
func Features() []*apiextensionsv1.CustomResourceDefinition {
	withSpec := func(kind string, spec schema) *crd {
		return define(FeatureGroup, kind, []string{"v1"}, func() schema { return object(properties{"spec": spec}) })
	}
	withRoot := func(kind string, root schema) *crd {
		return define(FeatureGroup, kind, []string{"v1"}, func() schema { return root })
	}
	openRoot := object(properties{"spec": object(properties{"known": {Type: "string"}})})
	openRoot.XPreserveUnknownFields = ptr.To(true)
	namedRoot := object(properties{"metadata": object(properties{"name": {Type: "string", MaxLength: ptr.To[int64](20)}}), "data": {Type: "string"}})
	namedRoot.Required, namedRoot.Description = []string{"data"}, "Text with \"quotes\", <tags> & a\nsecond line: naïve, 日本語, \\ and\u2028more."

	return []*crd{
		withSpec("Scalar", scalars()),
		withSpec("Nullable", nullables()),
		withSpec("Opening", openings()),
		withSpec("Collection", collections()),
		withSpec("Junction", junctions()),
		withSpec("Rule", rules()),
		withRoot("Blob", schema{Type: "object", XPreserveUnknownFields: ptr.To(true)}),
		withRoot("Mixture", openRoot),
		withRoot("Note", namedRoot),
		withRoot("Void", schema{Type: "object"}),
		scalable(),
		versioned(),
	}
}

func scalars() schema {
	fields := properties{
		"bounded":   {Type: "integer", Minimum: ptr.To(0.0), Maximum: ptr.To(1e15), ExclusiveMaximum: true, MultipleOf: ptr.To(5.0)},
		"fraction":  {Type: "number", Format: "double", Minimum: ptr.To(-0.5), ExclusiveMinimum: true, Default: literal("0.25")},
		"single":    {Type: "number", Format: "float"},
		"small":     {Type: "integer", Format: "int32", Enum: []apiextensionsv1.JSON{*literal("1"), *literal("2")}},
		"large":     {Type: "integer", Format: "int64", Default: literal("9007199254740993")},
		"flag":      {Type: "boolean", Default: literal("false")},
		"patterned": {Type: "string", Pattern: `^[a-z]+\d*$`, MinLength: ptr.To[int64](0), MaxLength: ptr.To[int64](63)},
		// A YAML reader would take these for other types.
		"choice": {Type: "string", Default: literal(`"on"`), Enum: []apiextensionsv1.JSON{*literal(`"on"`), *literal(`"null"`), *literal(`"1.0"`), *literal(`""`)}},
		"documented": {
			Type: "string", Title: "A title", Description: "A description.", Example: literal(`"an example"`),
			ExternalDocs: &apiextensionsv1.ExternalDocumentation{Description: "More.", URL: "https://example.com/docs"},
		},
		"port":     {XIntOrString: true},
		"quantity": {XIntOrString: true, Pattern: `^\d+[kMG]?$`, AnyOf: []schema{{Type: "integer"}, {Type: "string"}}},
	}
	// Fields may be named like keywords, or need escaping in a reference.
	for _, name := range []string{"type", "properties", "default", "description", "$ref", "x-dashed", "a/b~c"} {
		fields[name] = schema{Type: "string"}
	}
	for _, format := range []string{"byte", "date", "date-time", "duration", "uuid", "email", "uri", "ipv4", "cidr", "password", "made-up"} {
		fields["as-"+format] = schema{Type: "string", Format: format}
	}
	result := object(fields)
	result.Required = []string{"bounded", "flag"}
	return result
}

func nullables() schema {
	nullable := func(s schema) schema { s.Nullable = true; return s }
	result := object(properties{
		"text":   nullable(schema{Type: "string"}),
		"object": nullable(object(properties{"inner": {Type: "string"}})),
		"list":   nullable(listOf(schema{Type: "string"})),
		"items":  listOf(nullable(schema{Type: "integer"})),
		"values": mapOf(nullable(schema{Type: "string"})),
		"plain":  {Type: "string"},
	})
	result.Required = []string{"text", "plain"}
	return result
}

func openings() schema {
	open := func(s schema) schema { s.XPreserveUnknownFields = ptr.To(true); return s }
	embedded := func(s schema) schema { s.XEmbeddedResource = true; return s }
	return object(properties{
		"anything":      open(schema{}),
		"anyObject":     open(schema{Type: "object"}),
		"partlyKnown":   open(object(properties{"known": {Type: "string"}})),
		"openList":      open(listOf(schema{Type: "string"})),
		"listOfOpen":    listOf(open(schema{})),
		"anyResource":   embedded(open(schema{Type: "object"})),
		"typedResource": embedded(object(properties{"spec": object(properties{"size": {Type: "integer"}})})),
		"resources":     listOf(embedded(object(properties{"data": mapOf(schema{Type: "string"})}))),
	})
}

func collections() schema {
	text := schema{Type: "string"}
	list := func(listType string, item schema, keys ...string) schema {
		result := listOf(item)
		result.XListType, result.XListMapKeys = &listType, keys
		return result
	}
	mapping := func(mapType string) schema { result := mapOf(text); result.XMapType = &mapType; return result }
	port := object(properties{"port": {Type: "integer"}, "protocol": {Type: "string", Default: literal(`"TCP"`)}})
	port.Required = []string{"port"}
	sized := listOf(text)
	sized.MinItems, sized.MaxItems, sized.Default = ptr.To[int64](1), ptr.To[int64](4), literal(`["a"]`)
	counted := mapOf(object(properties{"weight": {Type: "integer", Default: literal("1")}}))
	counted.MinProperties, counted.MaxProperties, counted.Default = ptr.To[int64](1), ptr.To[int64](8), literal(`{"first":{"weight":2}}`)
	return object(properties{
		"atomicList":  list("atomic", text),
		"set":         list("set", text),
		"keyed":       list("map", port, "port", "protocol"),
		"atomicMap":   mapping("atomic"),
		"granularMap": mapping("granular"),
		"sized":       sized,
		"counted":     counted,
		"matrix":      listOf(listOf(schema{Type: "number"})),
		"anyValues":   {Type: "object", AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true}},
	})
}

func junctions() schema {
	pair := func(edit func(*schema)) schema {
		result := object(properties{"left": {Type: "string"}, "right": {Type: "string"}})
		edit(&result)
		return result
	}
	sides := []schema{{Required: []string{"left"}}, {Required: []string{"right"}}}
	return object(properties{
		"exactlyOne": pair(func(s *schema) { s.OneOf = sides }),
		"atLeastOne": pair(func(s *schema) { s.AnyOf = sides }),
		"both":       pair(func(s *schema) { s.AllOf = sides }),
		"notLeft":    pair(func(s *schema) { s.Not = &sides[0] }),
		"loneAllOf":  {Type: "string", AllOf: []schema{{MinLength: ptr.To[int64](1)}}},
	})
}

func rules() schema {
	result := object(properties{
		"low":   {Type: "integer"},
		"high":  {Type: "integer"},
		"fixed": {Type: "string", MaxLength: ptr.To[int64](10), XValidations: apiextensionsv1.ValidationRules{{Rule: "self == oldSelf", Message: "is immutable"}}},
	})
	result.XValidations = apiextensionsv1.ValidationRules{{
		Rule: "self.low <= self.high && self.low > -1", MessageExpression: `"low is above high"`,
		Reason: ptr.To(apiextensionsv1.FieldValueForbidden), FieldPath: ".low",
	}}
	return result
}

func scalable() *crd {
	result := define(FeatureGroup, "Fleet", []string{"v1"}, func() schema {
		return object(properties{
			"spec":   object(properties{"replicas": {Type: "integer"}, "color": {Type: "string"}}),
			"status": object(properties{"replicas": {Type: "integer"}, "selector": {Type: "string"}}),
		})
	})
	addStatus(result)
	result.Spec.Names.ShortNames, result.Spec.Names.Categories = []string{"flt"}, []string{"all", "features"}
	version := &result.Spec.Versions[0]
	version.Subresources.Scale = &apiextensionsv1.CustomResourceSubresourceScale{
		SpecReplicasPath: ".spec.replicas", StatusReplicasPath: ".status.replicas", LabelSelectorPath: ptr.To(".status.selector"),
	}
	version.SelectableFields = []apiextensionsv1.SelectableField{{JSONPath: ".spec.color"}}
	version.AdditionalPrinterColumns = []apiextensionsv1.CustomResourceColumnDefinition{{Name: "Color", Type: "string", JSONPath: ".spec.color"}}
	return result
}

func versioned() *crd {
	result := Simple(FeatureGroup, "Edition", "v1", "v2", "v1beta1", "v1alpha1")
	result.Spec.Scope = apiextensionsv1.ClusterScoped
	versions := result.Spec.Versions
	versions[1].Schema.OpenAPIV3Schema.Properties["status"] = object(properties{"phase": {Type: "string"}})
	versions[1].Subresources = &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}}
	versions[2].Deprecated, versions[2].DeprecationWarning = true, ptr.To("use v1")
	versions[3].Served = false
	return result
}
