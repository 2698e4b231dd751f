// Package fleetstatus is what one replica of "breakwater serve" tells "breakwater status" about its clusters.
package fleetstatus

import "time"

// Path is where the metrics port serves a [Report] as JSON. It answers only callers on
// 127.0.0.1 or ::1, so in a pod it takes the right to forward a port. "?cluster=NAME" picks one cluster.
const Path = "/clusters"

// FindingsPath serves each cluster's findings in full, on the same terms.
const FindingsPath = "/findings"

// Report is one replica's view. A cluster that another replica serves is Idle here.
type Report struct {
	// Fleet says that the replica follows Argo CD's Secrets or a folder. Otherwise it has one cluster.
	Fleet    bool      `json:"fleet"`
	Clusters []Cluster `json:"clusters"`
	// Capacity is zero in the report of a replica that does not know its own.
	Capacity Capacity `json:"capacity,omitzero"`
}

// State says what a replica is doing for a cluster.
type State string

// The states.
const (
	// Idle: no request has come lately, so nothing is known of the API server.
	Idle State = "idle"
	// Starting: requests are forwarded, and the documents are not ready.
	Starting State = "starting"
	// Serving: documents come from Breakwater.
	Serving State = "serving"
	// Forwarding: requests are forwarded, since Breakwater has failed or its own account is refused. It tries again by itself.
	Forwarding State = "forwarding"
	// Unreachable: the last attempt to connect to the API server failed.
	Unreachable State = "unreachable"
	// Unusable: the Secret or kubeconfig is at fault, or --cluster-selector leaves it out.
	Unusable State = "unusable"
)

// Cluster is one row. Its text comes from the cluster and its Secret, and holds no credential.
type Cluster struct {
	// Name is the value of the label "cluster" in metrics, findings and logs.
	Name   string `json:"name"`
	Server string `json:"server"`
	// Local marks the cluster of --kubeconfig, which Argo CD may know as https://kubernetes.default.svc.
	Local bool `json:"local,omitempty"`
	// Routed says that the Secret leads to this Breakwater. It is true for every kubeconfig in --clusters-dir.
	Routed bool  `json:"routed"`
	State  State `json:"state"`
	// Problem says why the cluster is Unreachable or Unusable, or why its documents cannot be built or confirmed.
	Problem     string    `json:"problem,omitempty"`
	LastRequest time.Time `json:"lastRequest,omitzero"`
	// SchemaConfirmed is when the API server last confirmed the schema.
	SchemaConfirmed time.Time `json:"schemaConfirmed,omitzero"`
	// Withheld names each withheld or remembered API, as GROUP/VERSION or GROUP/VERSION/RESOURCE.
	Withheld     []string `json:"withheld,omitempty"`
	WorstFinding *Finding `json:"worstFinding,omitempty"`
}

// Finding is the head of a finding.
type Finding struct {
	Rule     string `json:"rule"`
	Severity string `json:"severity"`
	Summary  string `json:"summary"`
}
