// Package argocd is what Breakwater knows of Argo CD: where it is installed, its clusters and their
// Secrets, the routes in those Secrets, who owns them, and its Applications.
//
// A route is the part of a Secret that says how to reach a cluster: proxyUrl, serverName and caData.
//
// The package reads a Secret as Argo CD does, but never runs a command that it finds there, and its errors
// quote no credential. It uses neither discovery nor OpenAPI, since those may be what is broken.
package argocd
