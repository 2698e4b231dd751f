// Package upstream stands in front of one API server. "serve" runs one [Upstream] for each cluster of its fleet,
// and "exec" runs one around a command. What differs between them is in [Config].
//
// An Upstream forwards from the moment it is made. Once it runs, it waits for the API server to accept
// Breakwater's own account, restores the snapshot, and follows the cluster. instance.go wires the parts.
//
// No failure is final. If a part panics, run.go replaces the whole instance, and requests are forwarded meanwhile.
// The same happens when cutover.go finds another cluster at the address, so that no document of the old one is served
// beside the objects of the new. An account that may not read the kube-system namespace cannot tell clusters apart.
package upstream
