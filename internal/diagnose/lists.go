package diagnose

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Lists holds the resources that an agent cannot list and watch, or lately could not.
type Lists struct {
	// Failures do not reach their last page, for any reason but the cluster's RBAC.
	Failures []ListFailure
	// Unwatchable can be listed, and no watch can follow.
	Unwatchable []ListFailure
	Forbidden   []ForbiddenList
	Recovered   []Recovery
}

// ListFailure is a resource whose lists or watches fail or hang.
type ListFailure struct {
	Resource schema.GroupVersionResource
	// Cause is the API server's own error, where it gave one.
	Cause string
	// Caller names whose list it was. It is empty for doctor's own.
	Caller string
	// InConversion is true if a CRD's conversion webhook is the cause.
	InConversion bool
	// Withheld is true if Breakwater keeps Argo CD from this list, and Blinds if Argo CD then sees none of the objects.
	Withheld, Blinds bool
	// StaleCache is true if a running Argo CD has the kind cached, and keeps failing to follow it.
	StaleCache bool
	// Obstacle is why Breakwater did not withhold the kind from a load that failed on it.
	Obstacle string
}

// ForbiddenList is a list or a watch that the cluster's RBAC refuses.
type ForbiddenList struct {
	Resource schema.GroupResource
	// Namespace is empty for a list of all namespaces.
	Namespace string
	// User is empty if it is not known. Program, if known, is the start of the caller's user agent.
	User, Program string
	// OnlyWatch is true if the list is allowed.
	OnlyWatch bool
	Error     string
}

// Recovery is a withheld resource that works again, and that Argo CD is late to watch.
type Recovery struct {
	Resource schema.GroupVersionResource
	Since    time.Time
	// User and Program are as in [ForbiddenList].
	User, Program string
}

// CallerName names a caller for people, from what is known of it.
func CallerName(user, program string) string {
	switch {
	case user != "" && program != "":
		return user + " (" + program + ")"
	case user == "" && program == "":
		return "a caller"
	}
	return user + program
}

func apiNameOf(resource schema.GroupVersionResource) string { return apiName(resource.GroupVersion()) }

func resourceName(resource schema.GroupVersionResource) string {
	return resource.GroupResource().String() + " (" + resource.Version + ")"
}
