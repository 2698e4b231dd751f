package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupName is the API group of these types.
const GroupName = "breakwater.dev"

// Labels to select on.
const (
	// LabelRule is a Finding's rule.
	LabelRule = GroupName + "/rule"
	// LabelSeverity is a Finding's severity.
	LabelSeverity = GroupName + "/severity"
	// LabelCluster is a Finding's cluster. A name that is no valid label is shortened and given a hash.
	LabelCluster = GroupName + "/cluster"
	// LabelChecked is "false" on a Finding that only says what a rule could not see.
	LabelChecked = GroupName + "/checked"
	// LabelOrigin is an APISource's origin.
	LabelOrigin = GroupName + "/origin"
	// LabelState is an APISource's state.
	LabelState = GroupName + "/state"
)

// GroupVersion returns the group and version of these types.
func GroupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: GroupName, Version: "v1alpha1"}
}

// AddToScheme registers these types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion(), &Finding{}, &FindingList{}, &APISource{}, &APISourceList{})
	metav1.AddToGroupVersion(scheme, GroupVersion())
	return nil
}
