package top

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/diagnose"
)

// memoryPerObject is about what Argo CD keeps for an object that it does not manage, whatever the object's size.
// TestTopsExclusionsChangeNoApplication, in test/applications, logs the real saving beside the estimate.
const memoryPerObject = 700

// Proposal is a new value for resource.exclusions in argocd-cm.
type Proposal struct {
	// Kinds are those that it adds.
	Kinds []string `json:"kinds"`
	// Value has the present entries first, as they were written.
	Value  string `json:"value"`
	Saving Saving `json:"saving"`
}

// Saving is what Argo CD would no longer spend.
type Saving struct {
	Cost
	// MemoryBytes estimates the controller's live heap. A load also needs memory for its pages, for a moment.
	MemoryBytes int `json:"memoryBytes"`
}

// matters reports whether the saving is worth an entry that someone must remember when the kind comes into Git.
func (c Cost) matters() bool { return c.Objects >= 200 || c.Bytes >= 1<<20 || c.ChangesPerSecond >= 1 }

// propose returns nil if nothing is worth excluding. Unless all of Argo CD's clusters are known in full, each entry names those that are.
func (r Report) propose(argo *ArgoCD, dispensable ...Use) (*Proposal, error) {
	known := slices.DeleteFunc(slices.Clone(r.Clusters), func(c Cluster) bool { return c.Reason != "" || c.Doubt != "" })
	var servers []string
	if !argo.Whole || len(known) < len(r.Clusters) {
		for _, cluster := range known {
			servers = append(servers, literal(cluster.Server))
		}
	}
	proposal, byGroup := &Proposal{}, map[string][]string{}
	for _, row := range r.Kinds {
		var saved Cost
		for _, cluster := range known {
			for _, kind := range cluster.Kinds {
				if kind.GroupKind == row.groupKind() {
					saved.add(costOf(kind))
				}
			}
		}
		// An aggregated API can give its kind any name, and Argo CD takes a star for all.
		if slices.Contains(dispensable, row.Use) && saved.matters() && row.Kind != "*" {
			proposal.Kinds, byGroup[row.Group] = append(proposal.Kinds, row.groupKind().String()), append(byGroup[row.Group], row.Kind)
			proposal.Saving.add(saved)
		}
	}
	if len(byGroup) == 0 {
		return nil, nil
	}
	proposal.Saving.MemoryBytes = proposal.Saving.Objects * memoryPerObject
	var added []diagnose.ResourceFilter
	for _, group := range slices.Sorted(maps.Keys(byGroup)) {
		added = append(added, diagnose.ResourceFilter{APIGroups: []string{literal(group)}, Kinds: slices.Sorted(slices.Values(byGroup[group])), Clusters: servers})
	}
	var err error
	proposal.Value, err = merge(argo.Exclusions, added)
	return proposal, err
}

var globSyntax = regexp.MustCompile(`[*?\[\]{}\\]`)

// literal returns a glob that matches only the name. An IPv6 address has brackets.
func literal(name string) string { return globSyntax.ReplaceAllString(name, `\$0`) }

// merge appends to the present text, which keeps its comments. Text that cannot be continued, such as JSON, is written anew.
func merge(present string, added []diagnose.ResourceFilter) (string, error) {
	var all, appended []diagnose.ResourceFilter
	if err := yaml.Unmarshal([]byte(present), &all); err != nil {
		return "", fmt.Errorf("cannot read resource.exclusions in argocd-cm: %w", err)
	}
	all = append(all, added...)
	addition, err := yaml.Marshal(added)
	if err != nil {
		return "", err
	}
	anew, err := yaml.Marshal(all)
	if err != nil {
		return "", err
	}
	text := strings.TrimLeft(strings.TrimRight(strings.ReplaceAll(present, "\r\n", "\n"), " \n")+"\n"+string(addition), "\n")
	if parses := yaml.Unmarshal([]byte(text), &appended) == nil; !parses || fmt.Sprintf("%q", appended) != fmt.Sprintf("%q", all) || strings.ContainsFunc(text, isUnsafe) {
		return string(anew), nil
	}
	return text, nil
}

// isUnsafe spots what must not reach a terminal unescaped.
func isUnsafe(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
