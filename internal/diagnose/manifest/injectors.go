package manifest

import (
	"bytes"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"breakwater.dev/breakwater/internal/diagnose"
)

// injectors holds the signs that something in the manifests fills in an empty caBundle
// after the install, as a chart's hook Job or the webhook's own controller does.
type injectors struct {
	// writable holds "resource/name" and "resource/" for what a ClusterRole may write.
	writable sets.Set[string]
	// named holds the words of the Jobs' commands.
	named sets.Set[string]
}

func (in *injectors) addRole(role *rbacv1.ClusterRole) {
	for _, rule := range role.Rules {
		if !slices.ContainsFunc(rule.Verbs, func(verb string) bool { return verb == "update" || verb == "patch" || verb == rbacv1.VerbAll }) {
			continue
		}
		// A role that may write everything shows no intent.
		for group, resources := range map[string][]string{
			"admissionregistration.k8s.io": {"validatingwebhookconfigurations", "mutatingwebhookconfigurations"},
			"apiextensions.k8s.io":         {"customresourcedefinitions"},
		} {
			for _, resource := range resources {
				if slices.Contains(rule.Resources, resource) || slices.Contains(rule.APIGroups, group) && slices.Contains(rule.Resources, rbacv1.ResourceAll) {
					in.allow(resource, rule.ResourceNames)
				}
			}
		}
	}
}

func (in *injectors) allow(resource string, names []string) {
	if len(names) == 0 {
		names = []string{""}
	}
	for _, name := range names {
		in.writable.Insert(resource + "/" + name)
	}
}

// addJob notes what a Job that deals with webhooks or CAs names, as in "patch --webhook-name=NAME".
func (in *injectors) addJob(pod corev1.PodSpec) {
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		command := strings.Join(slices.Concat(container.Command, container.Args), " ")
		if lower := strings.ToLower(command); strings.Contains(lower, "patch") && (strings.Contains(lower, "webhook") || strings.Contains(lower, "cabundle")) {
			in.named.Insert(strings.FieldsFunc(command, func(r rune) bool { return strings.ContainsRune(" \t\n=,/\"';", r) })...)
		}
	}
}

func (in *injectors) mark(owner diagnose.Object, target *diagnose.Target) {
	if target == nil {
		return
	}
	resource := strings.ToLower(owner.Kind) + "s/"
	mayWrite := in.named.Has(owner.Name) || in.writable.HasAny(resource, resource+owner.Name)
	if bytes.Contains(target.CABundle, []byte("-----BEGIN")) || len(target.CABundle) > maxPlaceholderBytes {
		target.Rewritten = mayWrite
	} else {
		target.Injected = target.Injected || mayWrite
	}
}

// maxPlaceholderBytes is above what charts put in place of a bundle, such as a line break, and below any certificate.
const maxPlaceholderBytes = 64
