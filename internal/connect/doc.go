// Package connect points a GitOps agent at Breakwater, and back. It holds the [Plan] that is shown or applied, and
// what the packages for Argo CD and Flux below it share: finding Breakwater, trying it, and patching a workload.
//
// What undoes a change is kept on the changed object, so the way back needs neither Breakwater nor the machine that
// made the change. Nothing here uses discovery or OpenAPI, since those may be what is broken.
package connect
