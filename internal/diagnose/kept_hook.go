package diagnose

import (
	"fmt"
	"slices"
	"strings"
)

const (
	helmHook           = "helm.sh/hook"
	helmDeletePolicy   = "helm.sh/hook-delete-policy"
	helmResourcePolicy = "helm.sh/resource-policy"
	argoHook           = "argocd.argoproj.io/hook"
	argoDeletePolicy   = "argocd.argoproj.io/hook-delete-policy"
)

var keptHook = Rule{
	ID:    "kept-hook",
	Doc:   "An object is marked to be kept, but is a hook, which Argo CD deletes at each sync.",
	needs: []Input{InputHooks},
	check: checkKeptHook,
}

const keptHookImpact = "Argo CD deletes a hook before it creates it again, ignores helm.sh/resource-policy when it does, " +
	"and reports success. Generated passwords and keys are then gone."

func checkKeptHook(p *ruleRun) {
	for _, attempt := range p.Observed.KeptDeletes {
		p.report(attempt.Object.subject(), attempt.finding(p.State))
	}
	for _, hook := range p.Hooks {
		if evidence := hook.deletedThoughKept(); evidence != nil {
			impact := keptHookImpact
			if hook.IsProtected() {
				impact += " Through Breakwater, the delete is refused by default, and the sync fails."
			}
			p.report(hook.Object.subject(), Finding{
				Severity: Warning,
				Summary:  fmt.Sprintf("%s is marked to be kept, but each sync deletes it", hook.Object),
				Objects:  []Object{hook.Object},
				Evidence: evidence,
				Impact:   impact,
				Remedy:   p.unhook(hook.Object),
			})
		}
	}
}

func (d KeptDelete) finding(s *State) Finding {
	finding := Finding{
		Severity: Warning,
		Summary:  fmt.Sprintf("A delete of %s was forwarded although it is marked to be kept", d.Object),
		Objects:  []Object{d.Object},
		Evidence: []string{fmt.Sprintf("%s, the last at %s by %s", Counted(d.Count, "delete"), timestamp(d.Last), d.Client), helmResourcePolicy + ": keep"},
		Impact:   keptHookImpact,
		Remedy:   s.unhook(d.Object),
	}
	if d.Denied {
		finding.Summary = fmt.Sprintf("A delete of %s was refused because it is marked to be kept", d.Object)
		finding.Impact = "The object is safe, but the sync that wants it deleted fails until the chart is changed."
	}
	if d.Hook != "" {
		finding.Evidence = append(finding.Evidence, d.Hook)
		return finding
	}
	finding.Impact = "Argo CD prunes an object that has left the chart, and ignores helm.sh/resource-policy when it does."
	finding.Remedy = []Step{{
		Text:    withCost("To keep the object, tell Argo CD so in its own terms", "this replaces its other sync options, and the Application is OutOfSync while the object is not in Git"),
		Command: s.kubectlOn("annotate", d.Object, "--overwrite", "argocd.argoproj.io/sync-options=Prune=false,Delete=false"),
	}, {
		Text:    withCost("Or, if it is meant to go, take the mark off first", "the next sync or uninstall deletes it, with its data"),
		Command: s.kubectlOn("annotate", d.Object, helmResourcePolicy+"-"),
	}}
	return finding
}

// deletedThoughKept returns the evidence, or nil if a sync leaves the object alone.
func (h Hook) deletedThoughKept() []string {
	if !strings.EqualFold(strings.TrimSpace(h.Annotations[helmResourcePolicy]), "keep") {
		return nil
	}
	// Argo CD ignores Helm's hook annotation where its own is present.
	key, phases := argoHook, []string{"PreSync", "Sync", "PostSync"}
	if h.Annotations[argoHook] == "" {
		key, phases = helmHook, []string{"pre-install", "pre-upgrade", "post-install", "post-upgrade"}
	}
	if !listsAny(h.Annotations[key], phases...) {
		return nil
	}
	evidence := []string{helmResourcePolicy + ": keep", key + ": " + h.Annotations[key]}
	switch {
	case !h.HasDeletePolicy():
		return append(evidence, "It has no delete policy that Argo CD knows, and the default is before-hook-creation")
	case h.deletedAtEachSync():
		return append(evidence, "Its delete policy is "+strings.Trim(h.Annotations[helmDeletePolicy]+","+h.Annotations[argoDeletePolicy], ","))
	}
	return nil
}

// IsProtected reports whether Breakwater refuses Argo CD's delete of the hook by default, which fails the sync.
func (h Hook) IsProtected() bool {
	holdsData := h.Object.Group == "" && slices.Contains([]string{"Secret", "PersistentVolumeClaim", "PersistentVolume"}, h.Object.Kind)
	return holdsData && !h.HasDeletePolicy() && h.deletedThoughKept() != nil
}

// HasDeletePolicy reports whether the hook itself tells Argo CD when to delete it. Argo CD ignores
// any other word, such as "never", and Helm's words in its own annotation.
func (h Hook) HasDeletePolicy() bool {
	return h.deletedAtEachSync() || listsAny(h.Annotations[helmDeletePolicy], "hook-failed") || listsAny(h.Annotations[argoDeletePolicy], "HookFailed")
}

func (h Hook) deletedAtEachSync() bool {
	return listsAny(h.Annotations[helmDeletePolicy], "before-hook-creation", "hook-succeeded") ||
		listsAny(h.Annotations[argoDeletePolicy], "BeforeHookCreation", "HookSucceeded")
}

func listsAny(commaSeparated string, wanted ...string) bool {
	return slices.ContainsFunc(strings.Split(commaSeparated, ","), func(item string) bool {
		return slices.Contains(wanted, strings.TrimSpace(item))
	})
}

func (s *State) unhook(object Object) []Step {
	steps := []Step{{
		Text:    "In the chart, make it an ordinary object that is applied first. Replace its helm.sh/hook* and argocd.argoproj.io/hook* annotations with these:",
		Snippet: "metadata:\n  annotations:\n    helm.sh/resource-policy: keep\n    argocd.argoproj.io/sync-wave: \"-1\"",
	}, {
		Text: "If the chart generates its values, each sync would now overwrite them. breakwater doctor drift prints the ignoreDifferences that prevents it.",
	}}
	if object.planned() {
		return steps
	}
	return append(steps, Step{
		Text:    withCost("Then take the hook annotations off the live object", "Argo CD prunes it like any other object if it leaves the chart"),
		Command: s.kubectlOn("annotate", object, helmHook+"-", helmDeletePolicy+"-", argoHook+"-", argoDeletePolicy+"-"),
	})
}
