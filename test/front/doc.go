// Package front holds the end-to-end tests of "breakwater serve": forwarding, documents, access and
// operation, each against the built program and a real kube-apiserver.
package front
