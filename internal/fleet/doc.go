// Package fleet hands each request to its cluster's upstream. It always has the cluster of --kubeconfig, and may learn
// of others from sources: Argo CD's cluster Secrets, or a folder of kubeconfigs. A session is a cluster in use.
//
// This package holds credentials, and keeps to these rules:
//
//   - It dials only addresses that a Secret names. What a caller names is only compared with them.
//   - A caller's request travels with the caller's own headers and no token of Breakwater's. It
//     travels with a Secret's client certificate only if the caller's TLS handshake proved that
//     it holds that same certificate, in a tunnel to that same cluster.
//   - A Secret's token serves Breakwater's own reads of that cluster's API metadata, and nothing else.
//     With --examine-interval it also serves doctor's survey of a cluster that is not connected.
//   - No command from a Secret is run. For a cluster with a credential plugin, the own reads borrow
//     a token that the cluster has accepted from a caller. It stays in memory.
//   - A request travels by the route of its own Secret. No other Secret can change that.
//
// # Reaching a cluster
//
// Any address or path that no Secret names gets 403. A routed Secret has three fields that lead to Breakwater,
// whether connect or a person added them. To reach the cluster itself they are taken out again:
//
//   - A proxyUrl that leads to Breakwater is not used. If the address does not show where it leads, that proxy is
//     asked once.
//   - A proxyUrl or serverName from before the Secret was routed is used. It is in the annotation
//     breakwater.dev/connection.
//   - With no other proxy, the process's HTTPS_PROXY and NO_PROXY apply.
//   - With no CA, or only Breakwater's, the system's roots are trusted, or Mozilla's if the system has none, as in
//     the image.
//
// Argo CD before 2.14 comes by HTTPS_PROXY and sets no serverName, so a certificate is signed for the cluster's own
// name. That cannot be done when the user supplies the serving certificate.
//
// # Several Secrets for one server
//
// Argo CD can have one for each project. Each is a cluster of its own here, with its own connections, documents and
// snapshot. The tunnel's address and the start of the path narrow the Secrets down, and choose.go then looks for the
// one whose client certificate or token the request carries, or whose name is the user in the client's proxyUrl.
// A certificate that is in no Secret gets 401, even one of the same CA and name.
//
// A request that shows none of these is served if the Secrets that it could come from agree on the route. A route
// with a proxy or with no verification must also be agreed by those that are malformed, left out or lately deleted.
//
// If two clusters have one name, the newer gets its Secret's name added. In a folder, files whose names start with
// a dot are ignored, and the contexts of a file with several give the names.
//
// The cluster of the process's own kubeconfig is fronted as it is without a fleet, under the name in-cluster.
//
// # A cluster's life
//
// An idle cluster costs its API server nothing, and the process only an entry. It starts once its API server has
// accepted a caller, and is never idle while it has an open watch. New credentials keep its documents and cut no
// watch. Its snapshot is in the folder "clusters" under the cache folder, and is deleted with its Secret.
//
// A start takes tens of megabytes for a moment, so at most eight clusters start at a time, and the others get the
// API server's documents meanwhile. Four of those turns are kept for clusters whose documents are being asked for. A slow
// cluster gives up its turn after 15 seconds. While memory is short none starts, and those that wait only forward.
//
// The process is ready once it has read the Secrets and built the schema of in-cluster. If it can no longer read the
// Secrets, it keeps those that it has.
//
// Each cluster has its own connections. An unreachable one answers 503 with no Retry-After, which client-go does not
// repeat.
//
// A replica asks Argo CD to refresh at most one cluster in 5 seconds, by the annotation argocd.argoproj.io/refresh on
// its Secret.
package fleet
