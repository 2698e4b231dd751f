// +k8s:deepcopy-gen=package
// +k8s:openapi-gen=true
// +k8s:openapi-model-package=dev.breakwater.v1alpha1
// +groupName=breakwater.dev

// Package v1alpha1 holds the types of the breakwater.dev/v1alpha1 API. After
// changing them, run make generate.
package v1alpha1
