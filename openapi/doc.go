// Package openapi assembles a Kubernetes OpenAPI v2 document from fragments.
//
// A source is one version of a CRD ([FromCRD]) or one of an API server's OpenAPI
// v3 documents ([FromV3]). Each is converted, repaired, validated with the
// parsers that clients use, and encoded once, into an immutable [Fragment]. An
// [Assembler] joins fragments by exact key and compresses only what changed.
// The result has a full form, and a lean one ([V2.Lean]) that is cheaper for a client to load.
package openapi
