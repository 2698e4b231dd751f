package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// APISource says where one group/version in Breakwater's discovery and OpenAPI
// documents comes from, and whether Breakwater had to step in. Its name is
// VERSION.GROUP, like an APIService's.
type APISource struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// group is the API group, empty for the core group.
	// +optional
	Group string `json:"group,omitempty"`
	// version is the API version.
	Version string `json:"version"`
	// origin is what defines the group/version.
	Origin Origin `json:"origin"`
	// state says how what Breakwater serves relates to what the API server does.
	State State `json:"state"`
	// sizeBytes is the size of the group/version's part of /openapi/v2, as JSON.
	SizeBytes int64 `json:"sizeBytes"`
	// updated is when its schema was last built.
	// +optional
	Updated metav1.Time `json:"updated,omitempty"`
	// reasons say why the state is not current.
	// +optional
	// +listType=atomic
	Reasons []string `json:"reasons,omitempty"`
	// withheld are the resources that Breakwater keeps agents from listing in this version.
	// +optional
	// +listType=atomic
	Withheld []WithheldResource `json:"withheld,omitempty"`
}

// Origin is what defines a group/version.
// +enum
type Origin string

const (
	// OriginBuiltIn is the API server itself.
	OriginBuiltIn Origin = "builtin"
	// OriginCRD is one or more CustomResourceDefinitions.
	OriginCRD Origin = "crd"
	// OriginAggregated is a server behind an APIService.
	OriginAggregated Origin = "aggregated"
)

// State says how what Breakwater serves relates to what the API server does.
// +enum
type State string

const (
	// StateCurrent is served as the API server has it.
	StateCurrent State = "current"
	// StateRepaired had a schema that clients would refuse.
	StateRepaired State = "repaired"
	// StateRemembered is unavailable, and served as it was last seen.
	StateRemembered State = "remembered"
	// StateWithheld has resources that cannot be listed.
	StateWithheld State = "withheld"
)

// WithheldResource is a resource that Breakwater keeps agents from listing.
type WithheldResource struct {
	// resource is the plural name.
	Resource string `json:"resource"`
	// reason says why its lists fail.
	Reason string `json:"reason"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// APISourceList is a list of API sources.
type APISourceList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the sources.
	Items []APISource `json:"items"`
}
