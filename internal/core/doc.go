// Package core keeps one cluster's discovery and OpenAPI documents current.
//
//	watches, jobs, ──► observed ──► decide ──► plan ──► jobs, which fetch and build
//	requests' needs        │
//	                       └──► served (immutable) ──► requests choose their replies
//
// The work is divided in four, and policy.go holds every time and limit:
//
//   - One loop, in reconciler.go, alone changes [observed]. Its methods record what has happened, and so what is out of date.
//   - [decide] then says what to fetch, build or forget, and when. It is a pure function of that record and the time.
//   - Jobs run beside the loop, so a backend that hangs holds nothing up. A job repeats a fetch whose answer it cannot believe.
//   - A request posts a [need], and reads each published value until one has a check that began after the request
//     arrived. If that is overdue, it chooses between the last good document and being forwarded. Requests that arrive
//     during one check share the next. While a document is not ready, the request also runs a [race] against the API server.
//
// The catalog is the list of the cluster's APIs, from aggregated discovery. An update is one attempt to bring v2 into
// line with a catalog. Its sources are CRDs and groups, which are the v3 documents of built-in and aggregated APIs.
//
// # Freshness
//
// For v2, a request waits for a check of discovery, and then until every CRD in that discovery has been built. It
// does not wait for CRDs that come later, so a flood of them starves no one.
//
// Documents are fetched over the transport that carries callers' requests, unless the account has a client certificate or a
// credential plugin. Package front forwards the discovery of a client that has reached an API server of another version.
//
// Failed checks back off to 2 s, and honour Retry-After up to a minute. The last good document is served only if it
// was confirmed within the access grace. A restarting API server answers before it has loaded its APIs and roles. The
// core recognises that by /readyz, and serves the earlier discovery meanwhile.
//
// # OpenAPI v3
//
// The v3 documents are the API server's, byte for byte, and the index gives the hashes of the bytes that are served.
// Those of built-in and aggregated APIs are always held. That of a CRD group is fetched when a client asks for it.
// A document is converted to protobuf when a client asks for that.
//
//   - While the API server waits for one aggregated API's v3 document, all of its /openapi/v3 stalls. So the built-in
//     documents are fetched first, and an aggregated API gets 3 s. A failed one is tried again after 1 to 40 s. If a
//     CRD group's document takes over 2 s, it is built from the CRDs.
//   - The API server updates its index only at its next poll after a CRD changes. So for 20 s after a change, the
//     core reads that group's document itself.
//   - If a CRD and an APIService claim one group/version, the API server picks one of their documents at random for
//     each request. The core asks until it gets the aggregated API's, and serves only that one.
//
// # Remembered and withheld kinds
//
// An aggregated API counts as dead once the API server marks it Stale. Before that, only a request for its own
// /apis/G/V gets the remembered kinds, and only if that document fails twice running.
//
// Package lists says which kinds are withheld.
//
// Argo CD passes Helm only the kinds that have list and watch. Without those verbs, a chart that tests
// .Capabilities.APIVersions would render fewer objects, and Argo CD would prune the rest. So Argo CD's discovery gets
// a subresource, such as widgets/withheld, that has both verbs. Argo CD counts it as a capability, and never lists
// it.
//
// # Readiness and the snapshot
//
// A replica is ready once it has a v2 document. If it cannot build one, it becomes ready anyway and forwards. That
// happens after 2 minutes, or at once if its account is refused or it has a snapshot of a server that does not
// answer.
//
// The snapshot is replaced atomically: after a change, at most every 5 s, and at shutdown. It belongs to the cluster
// whose kube-system namespace has the stored UID, or to the server's URL if the account may not read that.
// cache/snapshot.go describes the file's format.
package core
