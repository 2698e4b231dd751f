package manifest

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/diagnose"
)

// readKinds are the kinds whose fields the rules read, by group. Each is served as v1 alone.
var readKinds = map[string][]string{
	"":                             {"Service", "Namespace"},
	"admissionregistration.k8s.io": {"ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"},
	"apiextensions.k8s.io":         {"CustomResourceDefinition"},
	"apiregistration.k8s.io":       {"APIService"},
	"apps":                         {"Deployment", "StatefulSet", "DaemonSet"},
	"batch":                        {"Job"},
	"rbac.authorization.k8s.io":    {"ClusterRole"},
}

// properKind mends the letter case of a kind that the rules read, which would otherwise pass unchecked.
func properKind(group, kind string) string {
	if i := slices.IndexFunc(readKinds[group], func(known string) bool { return strings.EqualFold(known, kind) }); i >= 0 {
		return readKinds[group][i]
	}
	return kind
}

// removal is the end of some kinds in one apiVersion. Those of later releases are left
// out: a cluster that Breakwater supports may still serve them.
type removal struct{ apiVersion, kinds, release, replacement string }

var removals = []removal{
	{"extensions/v1beta1", "Deployment DaemonSet ReplicaSet", "1.16", "apps/v1"},
	{"extensions/v1beta1", "NetworkPolicy", "1.16", "networking.k8s.io/v1"},
	{"extensions/v1beta1", "PodSecurityPolicy", "1.16", ""},
	{"apps/v1beta1", "Deployment StatefulSet", "1.16", "apps/v1"},
	{"apps/v1beta2", "Deployment StatefulSet DaemonSet ReplicaSet", "1.16", "apps/v1"},
	{"admissionregistration.k8s.io/v1beta1", "ValidatingWebhookConfiguration MutatingWebhookConfiguration", "1.22", "admissionregistration.k8s.io/v1"},
	{"apiextensions.k8s.io/v1beta1", "CustomResourceDefinition", "1.22", "apiextensions.k8s.io/v1"},
	{"apiregistration.k8s.io/v1beta1", "APIService", "1.22", "apiregistration.k8s.io/v1"},
	{"certificates.k8s.io/v1beta1", "CertificateSigningRequest", "1.22", "certificates.k8s.io/v1"},
	{"coordination.k8s.io/v1beta1", "Lease", "1.22", "coordination.k8s.io/v1"},
	{"extensions/v1beta1", "Ingress", "1.22", "networking.k8s.io/v1"},
	{"networking.k8s.io/v1beta1", "Ingress IngressClass", "1.22", "networking.k8s.io/v1"},
	{"rbac.authorization.k8s.io/v1beta1", "ClusterRole ClusterRoleBinding Role RoleBinding", "1.22", "rbac.authorization.k8s.io/v1"},
	{"scheduling.k8s.io/v1beta1", "PriorityClass", "1.22", "scheduling.k8s.io/v1"},
	{"storage.k8s.io/v1beta1", "CSIDriver CSINode StorageClass VolumeAttachment", "1.22", "storage.k8s.io/v1"},
	{"autoscaling/v2beta1", "HorizontalPodAutoscaler", "1.25", "autoscaling/v2"},
	{"batch/v1beta1", "CronJob", "1.25", "batch/v1"},
	{"discovery.k8s.io/v1beta1", "EndpointSlice", "1.25", "discovery.k8s.io/v1"},
	{"node.k8s.io/v1beta1", "RuntimeClass", "1.25", "node.k8s.io/v1"},
	{"policy/v1beta1", "PodDisruptionBudget", "1.25", "policy/v1"},
	{"policy/v1beta1", "PodSecurityPolicy", "1.25", ""},
	{"autoscaling/v2beta2", "HorizontalPodAutoscaler", "1.26", "autoscaling/v2"},
	{"flowcontrol.apiserver.k8s.io/v1beta1", "FlowSchema PriorityLevelConfiguration", "1.26", "flowcontrol.apiserver.k8s.io/v1"},
	{"storage.k8s.io/v1beta1", "CSIStorageCapacity", "1.27", "storage.k8s.io/v1"},
	{"flowcontrol.apiserver.k8s.io/v1beta2", "FlowSchema PriorityLevelConfiguration", "1.29", "flowcontrol.apiserver.k8s.io/v1"},
}

// removedVersion returns nil unless Kubernetes is known not to serve the object's version.
func (o object) removedVersion() *diagnose.RemovedVersion {
	if o.version == "v1" {
		return nil
	}
	removed := &diagnose.RemovedVersion{Object: o.Object, APIVersion: schema.GroupVersion{Group: o.Group, Version: o.version}.String()}
	for _, r := range removals {
		if r.apiVersion == removed.APIVersion && slices.Contains(strings.Fields(r.kinds), o.Kind) {
			removed.Release, removed.Replacement = r.release, r.replacement
			return removed
		}
	}
	if slices.Contains(readKinds[o.Group], o.Kind) {
		removed.Replacement = schema.GroupVersion{Group: o.Group, Version: "v1"}.String()
		return removed
	}
	return nil
}
