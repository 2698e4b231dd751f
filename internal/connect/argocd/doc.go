// Package argocd plans the changes that send Argo CD through Breakwater, and back.
//
// It changes how Argo CD reaches a cluster and never the cluster's address, by which Applications, projects and sync
// accounts are all matched. From 2.14 that is proxyUrl in the cluster's Secret; before, it is HTTPS_PROXY on the
// controller. The records that undo them are the annotation breakwater.dev/connection on each Secret, and
// breakwater.dev/proxy on the controller's pod template.
//
// Eight clusters are checked at a time, through a port-forward. Argo CD's own cluster is checked with a ten-minute
// token of the controller. A token is sent only once Breakwater has accepted a tunnel to that cluster and shown a
// certificate of its own CA.
//
// For https://kubernetes.default.svc, Argo CD trusts only its service account's ca.crt, so a bundle is mounted
// there. The pods must trust Breakwater before they are sent to it, so the Secret changes only after they have
// restarted. The Applications are then refreshed, because they would otherwise stay Unknown for some minutes. On the
// way back, the ConfigMap is deleted only once the old pods that mount it are gone. Both commands can be run twice,
// finish an interrupted run, and delete an old controller pod that is not ready.
package argocd
