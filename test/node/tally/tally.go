// Package tally is what the agent tells the node test about its traffic.
package tally

// The agent's port and paths.
const (
	Port = "8082"
	// ReportPath answers with a Report.
	ReportPath = "/report"
	// ReadyPath is for the readiness probe. After a DELETE it fails until the pod is replaced.
	ReadyPath = "/ready"
)

// Report has an entry for each cluster, by its name in Argo CD.
type Report map[string]Traffic

// Traffic counts from the last change to the cluster's Secret.
type Traffic struct {
	// ServedBy is the common name in the certificate that came with the last answer.
	ServedBy string
	// A round is a read of discovery, a list and a write.
	Rounds, Failures int
	LastFailure      string
	// Written is the number in the last write, and Watched the last number that the watch delivered.
	Written, Watched int64
}
