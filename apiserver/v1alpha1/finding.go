package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// Finding is a fault in the cluster that hurts GitOps agents, with its evidence
// and its remedy. It exists for as long as the fault does, and its
// creationTimestamp is when it began or, if the cluster does not record that, when
// this replica of Breakwater first saw it.
type Finding struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// cluster names the cluster that has the fault, if Breakwater fronts a fleet.
	// +optional
	Cluster string `json:"cluster,omitempty"`
	// rule is the ID of the rule that found the fault, such as shadowed-crd.
	Rule string `json:"rule"`
	// severity says how urgent the fault is.
	Severity Severity `json:"severity"`
	// summary says what is wrong, in one line.
	Summary string `json:"summary"`
	// objects are the objects involved.
	// +optional
	// +listType=atomic
	Objects []ObjectReference `json:"objects,omitempty"`
	// evidence is what was seen.
	// +optional
	// +listType=atomic
	Evidence []string `json:"evidence,omitempty"`
	// impact is what the fault does to GitOps agents.
	Impact string `json:"impact"`
	// remedy is how to mend the fault.
	// +optional
	// +listType=atomic
	Remedy []RemedyStep `json:"remedy,omitempty"`
}

// Severity says how urgent a finding is.
// +enum
type Severity string

const (
	// SeverityError breaks agents now, or will at the next restart or sync.
	SeverityError Severity = "error"
	// SeverityWarning degrades agents, or breaks them only under further conditions.
	SeverityWarning Severity = "warning"
	// SeverityInfo needs no action yet.
	SeverityInfo Severity = "info"
)

// ObjectReference names an object. It has a kind, a resource or both.
type ObjectReference struct {
	// group is the object's API group, empty for the core group.
	// +optional
	Group string `json:"group,omitempty"`
	// kind is the object's kind.
	// +optional
	Kind string `json:"kind,omitempty"`
	// resource is the object's resource.
	// +optional
	Resource string `json:"resource,omitempty"`
	// namespace is empty for a cluster-scoped object.
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// name is the object's name.
	Name string `json:"name"`
	// owner is what installs the object, such as a Helm release, where that is known.
	// +optional
	Owner string `json:"owner,omitempty"`
}

// RemedyStep is one part of a remedy.
type RemedyStep struct {
	// text says what to do, and when.
	Text string `json:"text"`
	// command can be pasted into a POSIX shell.
	// +optional
	Command string `json:"command,omitempty"`
	// snippet is YAML to paste where text says.
	// +optional
	Snippet string `json:"snippet,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// FindingList is a list of findings, the most urgent first.
type FindingList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the findings.
	Items []Finding `json:"items"`
}
