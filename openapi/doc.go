// Package openapi assembles a Kubernetes OpenAPI v2 document from fragments.
//
// A source is one version of a CRD ([FromCRD]) or one of an API server's OpenAPI
// v3 documents ([FromV3]). Each is converted, repaired, validated with the
// parsers that clients use, and encoded once, into an immutable [Fragment]. An
// [Assembler] joins fragments by exact key and compresses only what changed.
package openapi
