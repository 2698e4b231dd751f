package diagnose

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

var storedVersionDropped = Rule{
	ID:    "stored-version-dropped",
	Doc:   "A CRD among the manifests drops a version that the cluster still stores or uses.",
	needs: []Input{InputManifests, InputVersionUse},
	uses:  []Input{InputWebhooks},
	check: checkStoredVersionDropped,
}

func checkStoredVersionDropped(p *ruleRun) {
	for _, u := range p.Plan.Upgrades {
		finding := Finding{Severity: Warning, Objects: []Object{u.Planned.Object}}
		atFault := sets.New[string]()
		// The worst effect comes first, and gives the finding its impact.
		add := func(severity Severity, version, evidence, impact string) {
			if atFault.Len() == 0 {
				finding.Severity, finding.Impact = severity, impact
			}
			atFault.Insert(version)
			finding.Evidence = append(finding.Evidence, evidence)
		}

		var isStored, isManaged bool
		for _, version := range u.Removed() {
			if slices.Contains(u.Live.StoredVersions, version) {
				isStored = true
				add(Error, version, version+" is in the live CRD's status.storedVersions, so objects may be stored in it",
					`Applying the CRD fails with "status.storedVersions[0]: Invalid value", and the sync with it.`)
			}
		}
		for _, version := range u.Removed() {
			if objects := u.Written[version]; len(objects) > 0 {
				isManaged = true
				add(Error, version, fmt.Sprintf("%s is in the managedFields of live objects, such as %s", version, objects[0]),
					`The CRD is applied. After that, server-side apply of those objects fails with "request to convert CR to an invalid group/version".`)
			}
		}
		for _, version := range u.Unserved() {
			if objects := u.Written[version]; len(objects) > 0 {
				add(Warning, version, fmt.Sprintf("%s will not be served, and a client has written %s in it", version, objects[0]),
					`Manifests and controllers that still use it fail with "no matches for kind". `+leavesCapabilities+".")
				finding.Objects = append(finding.Objects, objects...)
				finding.Remedy = append(finding.Remedy, Step{Text: "Move every manifest and controller that uses " + version + " to a version that stays, and sync them. The owners of the objects above show where to look."})
			}
			for _, webhook := range p.Webhooks {
				if u.escapes(webhook, version) {
					add(Warning, version, fmt.Sprintf("The webhook %s matches %s, and no version that stays", webhook.Name, version),
						"Writes are admitted without the webhook's checks or changes.")
					finding.Objects = append(finding.Objects, webhook.Configuration)
					finding.Remedy = append(finding.Remedy, Step{Text: "Upgrade the webhook " + webhook.Name + ", so that its rules name a version that stays."})
				}
			}
		}
		if atFault.Len() == 0 {
			continue
		}
		finding.Summary = fmt.Sprintf("The CRD %s drops %s, which the cluster still uses", u.Planned.Object.Name, strings.Join(sets.List(atFault), ", "))
		if isStored || isManaged {
			finding.Remedy = p.migrate(u, finding.Remedy, isStored, isManaged)
		}
		p.report(u.Planned.Object.Name, finding)
	}
}

// escapes reports whether a webhook sees the resource in a version, and in none that is served afterwards.
func (u CRDUpgrade) escapes(webhook Webhook, version string) bool {
	matches := func(version string) bool {
		return slices.ContainsFunc(webhook.Match.Rules, func(rule admissionv1.RuleWithOperations) bool {
			return namesOrAll(rule.APIGroups, u.Live.Group) && namesOrAll(rule.APIVersions, version) && slices.Contains(rule.Resources, u.Live.Plural)
		})
	}
	return matches(version) && !slices.ContainsFunc(u.Planned.Served(), matches)
}

func namesOrAll(names []string, name string) bool {
	return slices.Contains(names, name) || slices.Contains(names, "*")
}

// migrate returns the steps that take the removed versions out of etcd and out of managedFields, after those that move clients.
func (s *State) migrate(u CRDUpgrade, moveClients []Step, isStored, isManaged bool) []Step {
	target, isStorage := u.storageTarget()
	if target == "" {
		return []Step{{Text: "The two CRDs share no version. First install a release whose CRD has an old version and a new one. Then run doctor again for the next steps."}}
	}
	steps, crd := moveClients, u.Live.Object
	// kubectl fails if it is given no object.
	eachObject := func(command ...string) string {
		return fmt.Sprintf(`objects=$(%s) && { test -z "$objects" || %s | %s; }`, s.kubectl("get", crd.Name, "--all-namespaces", "--output=name"),
			s.kubectl("get", crd.Name, "--all-namespaces", "--output=json"), s.kubectl(append(command, "--filename=-")...))
	}
	if isStored && !isStorage {
		steps = append(steps, Step{
			Text:    withCost("Make "+target+" the version that is stored. Pause self-heal first, or it undoes this", "a release whose CRD lacks "+target+" can no longer be installed"),
			Command: s.patchVersions(u.Live, "storage", func(version string) (bool, bool) { return version == target, true }),
		})
	}
	if isStored {
		steps = append(steps, Step{
			Text: withCost("Store every object again, and only then tell the API server that the old version is gone. If it fails, run it again",
				"each object is written once, and passes its webhooks"),
			Command: eachObject("replace") + " && " +
				s.kubectlOn("patch", crd, "--subresource=status", "--type=merge", "-p", `{"status":{"storedVersions":`+compactJSON([]string{target})+`}}`),
		})
	}
	if isManaged {
		steps = append(steps, Step{
			Text: withCost("If doctor then still finds the version in managedFields, clear those",
				"the objects forget who set each field, so server-side apply no longer removes a present field when it leaves Git"),
			Command: eachObject("patch", "--type=merge", "-p", `{"metadata":{"managedFields":[{}]}}`),
		})
	}
	return append(steps, Step{Text: "Then apply the new CRD."})
}

// storageTarget returns a version of both CRDs in which to store objects, or "", and whether the live CRD stores in it.
func (u CRDUpgrade) storageTarget() (target string, isStorage bool) {
	for _, version := range u.Live.Versions {
		if version.Storage && u.Planned.hasVersion(version.Name) {
			return version.Name, true
		}
	}
	for _, version := range u.Planned.Versions {
		if u.Live.hasVersion(version.Name) && (target == "" || version.Storage) {
			target = version.Name
		}
	}
	return target, false
}
