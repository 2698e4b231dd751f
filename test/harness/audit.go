package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: None
  users: [system:apiserver]
- level: Metadata
`

func (c *Cluster) auditFlags() []string {
	return []string{
		"--audit-policy-file=" + c.workspace.file("audit-policy.yaml", []byte(auditPolicy)),
		"--audit-log-path=" + c.workspace.path("audit.log"),
		"--audit-log-maxsize=10000",
	}
}

// AuditEvents returns the requests logged so far, but for the API server's own. An event is written
// just after its reply, so wait for the one that you expect. It needs ClusterOptions.Audit.
// Given texts, it returns only the events that hold one of them, which is much faster.
func (c *Cluster) AuditEvents(containing ...string) ([]auditv1.Event, error) {
	log, err := os.ReadFile(c.workspace.path("audit.log"))
	if err != nil {
		return nil, fmt.Errorf("reading the audit log (is ClusterOptions.Audit set?): %w", err)
	}
	var events []auditv1.Event
	for line := range bytes.Lines(log) {
		if !bytes.HasSuffix(line, []byte("\n")) {
			break // still being written
		}
		if len(containing) > 0 && !slices.ContainsFunc(containing, func(text string) bool { return bytes.Contains(line, []byte(text)) }) {
			continue
		}
		var event auditv1.Event
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, fmt.Errorf("reading the audit log: %w", err)
		}
		events = append(events, event)
	}
	return events, nil
}
