// Package openapi assembles a Kubernetes OpenAPI v2 document from fragments.
//
// A source is one version of a CRD ([FromCRD]) or one of an API server's OpenAPI
// v3 documents ([FromV3]). Each is converted, repaired, validated with the
// parsers that clients use, and encoded once, into an immutable [Fragment]. An
// [Assembler] joins fragments by exact key and compresses only what changed.
// The result has a full form, and a lean one ([V2.Lean]) that is cheaper for a client to load.
//
// # Differences that no client reads
//
//   - info.version is the server's full version, and entries are in another order than the API server's.
//   - Operations with no request body list */* under consumes.
//   - A CRD's paths list the query parameters of the Kubernetes libraries that Breakwater was built with.
//   - CRD schemas have no example or externalDocs. Kubernetes 1.29 and 1.34 leave them out too, but later releases may not.
//
// # Sources
//
// A CRD comes from a watch, and goes through the API server's own schema builder. It is built again when that
// version's schema, names or subresources change. A built-in or aggregated group/version comes from its v3 document.
// It is built again when its hash in the v3 index changes, or its kinds do. A panic in a parser is reported as an
// error in that one source.
//
// A repair only loosens a schema:
//
//   - A definition is renamed if its name holds "/", "~" or another character that a reference must escape.
//   - oneOf, anyOf and not are dropped. So are an unknown type, and a type or properties beside a reference.
//   - A reference to nothing, or only to itself, allows any value.
//   - An array without items allows any items.
//
// # Clashes
//
// The document holds the fragments in a fixed order: built-in APIs, then CRDs, then aggregated APIs.
//
//   - If two different definitions have one name, the later gets the suffix _v2, as on the API server.
//   - If two definitions claim one kind, a built-in definition keeps it. Otherwise the source that serves the kind
//     does.
//   - If a CRD and an APIService serve the same resource, the APIService's schema is served, because it gets the
//     requests. If they serve different resources of one group/version, both schemas are.
//
// # What a change costs
//
// The document is kept compressed, in chunks of about 384 KB of neighbouring fragments. Chunks of that size compress
// nearly as well as the whole would. Sent one after another they make a valid reply, because protobuf messages merge
// when they are concatenated, and so do deflate blocks that end in a sync flush.
//
// When a CRD changes, its fragment is built and the chunks that contain it are compressed. Only fragments that share
// a name or a kind are checked for clashes, and a typical CRD shares none. Where a chunk ends depends only on the
// fragment at that place, so all replicas cut the document alike and give it the same ETag. Each form is compressed
// when a client first asks for it.
//
// # The lean form
//
// Argo CD holds its lock on a cluster while it loads v2, so the lean form keeps only what changes a diff or a
// verdict:
//
//   - Kinds, definitions, fields, types, required and format are all kept.
//   - The x-kubernetes extensions are kept, except validations and selectable-fields, which only the API server acts
//     on, and "list-type: atomic" where that is the default.
//   - Descriptions, titles, enums, patterns, bounds and other vendors' extensions are left out. Neither form has
//     defaults, because the API server leaves them out of v2 too.
//   - Of the paths, it keeps the first PATCH of each kind, with its consumes and its fieldValidation and dryRun
//     parameters. Clients choose the patch type, and where to validate, by these.
//   - Each distinct nested object, map or list of scalars is defined once, under a name that starts with "shared:".
//
// What remains is mostly the fields themselves. The benchmarks' large cluster has 43,000 of them, and the client
// libraries keep about a kilobyte for each.
//
// A fragment's lean form is made when a client first asks for it, and is checked with the clients' parsers. If it
// cannot be made, the client gets the full document and the cause is logged. The two forms have different ETags, and
// replies carry "Vary: User-Agent". The user agent only chooses the form, and has no bearing on access. JSON is
// always the full form.
package openapi
