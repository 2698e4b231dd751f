package connect

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// readsProxyURL reports whether this Argo CD knows a cluster's proxyUrl, as it does from 2.14.
// Guessing is no option: an older one ignores proxyUrl and still honours the serverName beside it.
func (a *ArgoCD) readsProxyURL(workloads []workload, given string) (bool, error) {
	found := parseVersion(given)
	if given != "" && found == nil {
		return false, fmt.Errorf("--argocd-version must be a version of Argo CD, such as 2.11 or v3.1.0, not %q", given)
	}
	if found == nil {
		controller, err := a.controller(workloads)
		if err != nil {
			return false, err
		}
		if found = versionOf(controller); found == nil {
			return false, fmt.Errorf("the image %q of %s does not show Argo CD's version, which decides how it is connected: give --argocd-version",
				mainContainer(controller.template.Spec).Image, controller)
		}
	}
	return found.AtLeast(version.MajorMinor(2, 14)), nil
}

// versionOf prefers the image's tag, since a label is easily left behind by an upgrade.
func versionOf(controller workload) *version.Version {
	image, _, _ := strings.Cut(mainContainer(controller.template.Spec).Image, "@")
	_, tag, _ := strings.Cut(image[strings.LastIndex(image, "/")+1:], ":")
	if found := parseVersion(tag); found != nil {
		return found
	}
	return parseVersion(controller.Labels["app.kubernetes.io/version"])
}

// parseVersion returns nil for a number that is not Argo CD's, such as a date or the 1.x of a distribution.
func parseVersion(text string) *version.Version {
	parsed, err := version.ParseGeneric(text)
	if err != nil || parsed.Major() < 2 || parsed.Major() > 9 {
		return nil
	}
	return parsed
}
