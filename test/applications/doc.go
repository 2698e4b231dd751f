// Package applications holds promise 8 over the whole lives of Argo CD's Applications. In each scene two Argo CDs get
// the same commits, drift, deletions and faults. One reaches its cluster directly, and the other through Breakwater.
// Once the fault has passed, their objects and statuses must be equal, and be what Git says.
//
// "make test" plays the scenes with Argo CD's engine. "make test-argocd" plays them with the real controller, along
// with those that have the build tag argocd.
package applications
