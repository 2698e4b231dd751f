// Package fleet fronts many clusters in one process. It learns of them from Argo CD's cluster
// Secrets or from a folder of kubeconfigs, and picks one for each request by the address of its
// tunnel and the start of its path.
//
// This package holds credentials, and keeps to these rules:
//
//   - It dials only addresses that a Secret names. What a caller names is only compared with them.
//   - A caller's request travels with the caller's own headers and no token of Breakwater's. It
//     travels with a Secret's client certificate only if the caller's TLS handshake proved that
//     it holds that same certificate, in a tunnel to that same cluster.
//   - A Secret's token serves Breakwater's own reads of that cluster's API metadata, and nothing else.
//   - No command from a Secret is run. For a cluster with a credential plugin, the own reads borrow
//     a token that the cluster has accepted from a caller. It stays in memory.
//   - A newer Secret cannot change where the requests for an older one go.
package fleet
