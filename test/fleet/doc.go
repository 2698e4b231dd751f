// Package fleet tests one Breakwater in front of several control planes, as Argo CD's Secrets
// or a folder of kubeconfigs describe them.
package fleet
