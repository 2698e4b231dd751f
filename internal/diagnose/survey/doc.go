// Package survey reads a cluster once, for doctor, top and serve --examine-interval.
//
// It stores nothing in the cluster, and talks to nothing but the API server. Only the
// lists of every kind depend on discovery, since that may be what is broken. A read
// that fails or runs out of time becomes a gap in the State, and the rest go on.
//
// # Lists
//
// The survey is as strict as Argo CD. It lists each kind that has list and watch, in its preferred version, 500
// objects at a time and to the last page, and then starts a watch. Like Argo CD, it leaves out Events, Leases and
// metrics.k8s.io. To spare a large cluster it asks for metadata alone, except from aggregated APIs. It has at most 8
// requests open, and 8 more to aggregated APIs and to kinds with a conversion webhook.
//
// The lists are made and judged by package lists, as a running server's are. An aggregated API or a conversion
// webhook gets 10 s for each page. A list that the API server throttles is not checked.
//
// At most 64 watches of each of those two sorts are open, for a second each. A kind that changes meanwhile is watched
// for 5 s more, for field managers that take a field from each other. A kind's size is estimated from one page of
// whole objects, which is never asked of Secrets.
//
// "go test ./test/findings -run '^$' -bench Doctor" times it on a healthy cluster with 839 CRDs.
//
// # Other reads
//
//   - Argo CD's parsers run on /openapi/v2, and then on each API's part of it, to name the API at fault.
//   - Each aggregated API's v3 document is converted as a running server would convert it.
//   - An aggregated API's discovery time is the faster of two tries, less the API server's own time for /api/v1.
//   - For a stuck CRD, it reads up to ten remaining objects and their finalizers.
//   - It sees CRD churn that comes at least every 4 s. Once a CRD changes, it watches for up to 24 s.
//   - For kept hooks, it reads the metadata, and never the data, of Secrets, ConfigMaps, PersistentVolumeClaims,
//     ServiceAccounts and namespaces.
//   - For webhooks, it gets the Services and namespaces that they name, and lists the EndpointSlices and workloads
//     there.
package survey
