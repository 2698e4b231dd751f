// Package certs supplies the serving certificate and keeps it current.
//
// A certificate comes from one of three places: the user's files, a CA kept in
// a folder, or a CA that replicas share in a Secret. With a CA, each process
// signs a short-lived certificate of its own, so replicas need no leader, and a
// renewal changes nothing that a client or a GitOps agent can see.
//
// The chart renders that Secret empty, so that two renders are the same bytes. Its ca.crt may hold several CAs, and
// the one that belongs to ca.key signs. Replicas read it every 10 s, and put the CA back if it has been emptied. A
// new replica that finds it empty waits 13 s for that before it makes a CA, unless its Service has no other replica,
// as in a first install. A replica renews its certificate half-way through its life. It keeps that certificate and
// key in the cache folder, for a restart while the API server is down, but never the shared CA's key.
//
// # The APIService
//
// No namespace can finish deleting while an APIService is unavailable. So Breakwater creates its own only once it
// answers, and its Service has a ready endpoint with the API's port. In the upgrade that turns the API on, the old
// replicas do not count. Replicas keep its caBundle current, but one that someone has deleted stays away until a
// replica next starts.
//
// A replica deletes the APIService as soon as Breakwater's namespace is being deleted. "helm uninstall" deletes it
// first, with a hook that needs no pod. Under Argo CD or kubectl, the garbage collector deletes it with its owner,
// the ClusterRole breakwater-reader.
package certs
