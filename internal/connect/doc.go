// Package connect points Argo CD or Flux at the front, and back.
//
// It changes how Argo CD reaches a cluster and never the cluster's address, by
// which Applications, projects and sync accounts are all matched. From 2.14 that
// is proxyUrl in the cluster's Secret; before, it is HTTPS_PROXY on the controller.
// What undoes a change is kept on the changed object, so the way back needs neither
// Breakwater nor the machine that made the change. Nothing here uses discovery or
// OpenAPI, since those are what is broken.
//
// # Argo CD
//
// The version comes from the controller's image tag, or else from its label app.kubernetes.io/version. Eight clusters
// are checked at a time, through a port-forward. Argo CD's own cluster is checked with a ten-minute token of the
// controller. A token is sent only to a front that has accepted a tunnel to that cluster and shown a certificate of
// the front's CA. A Secret with both a token and a client certificate is checked with both in a fleet. A front for
// one cluster sees only the token, and for a Secret with only a certificate, connect stops and prints the steps to a
// token.
//
// For https://kubernetes.default.svc, Argo CD trusts only its service account's ca.crt, so the bundle is mounted
// there. The pods must trust the front before they are sent to it, so the Secret changes only after they have
// restarted. The Applications are then refreshed, because they would otherwise stay Unknown for some minutes. On the
// way back, the ConfigMap is deleted only once the old pods that mount it are gone. Both commands can be run twice,
// finish an interrupted run, and delete an old controller pod that is not ready.
//
// The records are the annotation breakwater.dev/connection on each Secret, and breakwater.dev/proxy on the
// controller's pod template. A Secret's owner is found by its owner references, labels, annotations and field
// managers. If Argo CD's own cluster has a proxyUrl that is not Breakwater's, disconnect leaves it and the CA's
// mount. A caData must not be left with the front's CA alone, which would hide the public roots.
//
// Before 2.14, a Secret gets only the front's CA, and the server, the repo server and Redis are not touched. NO_PROXY
// cannot say "all but these". So it lists every cluster that is not connected, each HOST:PORT in the controller's
// arguments and variables, the token services of AWS, Google Cloud and Azure, and wide ranges, such as 10.0.0.0/8 and
// .com, that hold no connected cluster.
//
// # Flux
//
// The patch covers the shards of kustomize-controller and helm-controller too. A hand-written patch that sets
// KUBECONFIG=/etc/breakwater/kubeconfig goes on working. Disconnecting removes that variable, but cannot stop Flux
// from putting it back.
package connect
