package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var webhookSelfBlocking = Rule{
	ID:    "webhook-self-blocking",
	Doc:   "A fail-closed webhook must admit its own pods, or those of a webhook that must admit it.",
	needs: []Input{InputWebhooks},
	uses:  []Input{InputNamespaces},
	check: checkWebhookSelfBlocking,
}

// podWebhook is a fail-closed webhook on pod creation that runs behind a Service.
type podWebhook struct {
	Webhook
	service ServiceRef
}

func checkWebhookSelfBlocking(p *ruleRun) {
	var hooks []podWebhook
	for _, webhook := range p.Webhooks {
		if ref := webhook.Target.Service; ref != nil && webhook.guardsPods() {
			hooks = append(hooks, podWebhook{webhook, ServiceRef{Namespace: ref.Namespace, Name: ref.Name}})
		}
	}
	// blocks[i] lists the hooks whose pods hook i must admit, and mayBlock[i] those that it may have to.
	blocks, mayBlock := make([][]int, len(hooks)), make([][]int, len(hooks))
	reported := make([]bool, len(hooks))
	for i, g := range hooks {
		verdicts := map[ServiceRef]verdict{}
		for j, other := range hooks {
			if _, judged := verdicts[other.service]; !judged {
				verdicts[other.service] = p.mustAdmitPodsOf(g.Match, other.service)
			}
			if answer := verdicts[other.service].answer; answer != no && other.service != g.service {
				mayBlock[i] = append(mayBlock[i], j)
				if answer == yes {
					blocks[i] = append(blocks[i], j)
				}
			}
		}
		switch own := verdicts[g.service]; own.answer {
		case yes:
			reported[i] = true
			p.reportBlocking(g, []podWebhook{g}, fmt.Sprintf("The webhook %s must admit its own pods", g.Name), own.reasons)
		case unknown:
			p.undecided(g.Configuration, g.Name+": "+own.reasons[0])
		}
	}
	for i, g := range hooks {
		if reported[i] {
			continue
		}
		if path := cycleThrough(i, blocks); path != nil {
			p.reportCycle(hooks, path)
		} else if path := cycleThrough(i, mayBlock); path != nil {
			p.undecided(g.Configuration, fmt.Sprintf("%s: whether it and %s wait for each other's pods hangs on labels or conditions that are not known", g.Name, hooks[path[1]].Name))
		}
	}
}

// reportCycle reports the first webhook on a path that leads back to it.
func (p *ruleRun) reportCycle(hooks []podWebhook, path []int) {
	var cycle []podWebhook
	var evidence []string
	for at, j := range path {
		cycle = append(cycle, hooks[j])
		next := hooks[path[(at+1)%len(path)]]
		evidence = append(evidence, fmt.Sprintf("%s must admit the pods of %s, which serves %s", hooks[j].Name, next.service.object(), next.Name))
	}
	g := cycle[0]
	p.reportBlocking(g, append(cycle[1:], g), fmt.Sprintf("The webhooks %s and %s wait for each other's pods", g.Name, cycle[1].Name), evidence)
}

// cycleThrough returns the shortest path from start back to itself, or nil.
func cycleThrough(start int, edges [][]int) []int {
	seen := make([]bool, len(edges))
	for queue := [][]int{{start}}; len(queue) > 0; queue = queue[1:] {
		path := queue[0]
		for _, next := range edges[path[len(path)-1]] {
			if next == start {
				return path
			}
			if !seen[next] {
				seen[next] = true
				queue = append(queue, append(slices.Clone(path), next))
			}
		}
	}
	return nil
}

// reportBlocking reports g, which blocks the first webhook of a cycle that ends in g.
func (p *ruleRun) reportBlocking(g podWebhook, cycle []podWebhook, summary string, evidence []string) {
	finding := Finding{
		Severity: Error,
		Summary:  summary,
		Evidence: append([]string{"failurePolicy is Fail, and its rules match the creation of pods"}, evidence...),
		Impact: "Once all its pods are gone, as after a scale to zero nodes, none can be created. " +
			"Nor can any other pod that it matches, those of the GitOps agents included.",
		Remedy: []Step{p.exemptNamespace(g.Webhook, cycle[0].service.Namespace)},
	}
	for _, member := range cycle {
		finding.Objects = append(finding.Objects, member.Configuration, p.serviceObject(member.service))
		if service, _ := p.service(member.service); service.ExternalName != "" {
			finding.Severity = Warning
			finding.Evidence = append(finding.Evidence, fmt.Sprintf("%s is an alias of %s; there is no deadlock if that runs elsewhere", member.service.object(), service.ExternalName))
		}
	}
	p.report(g.subject(), finding)
}

type selectorPatch struct {
	Webhooks []webhookSelector `json:"webhooks"`
}

type webhookSelector struct {
	Name              string                `json:"name"`
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector"`
}

func (s *State) exemptNamespace(webhook Webhook, namespace string) Step {
	// A patch replaces the list of expressions, so it must repeat the present ones.
	selector := cmp.Or(webhook.Match.NamespaceSelector, &metav1.LabelSelector{}).DeepCopy()
	selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{
		Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: []string{namespace},
	})
	patch := selectorPatch{[]webhookSelector{{webhook.Name, selector}}}
	const cost = "the webhook no longer checks or changes anything there, so restrict who may create pods in it"
	if webhook.Configuration.planned() {
		return Step{Text: withCost("Exempt the namespace "+namespace+" in the manifest", cost), Snippet: snippet(patch)}
	}
	return Step{
		Text:    withCost("Exempt the namespace "+namespace+", here and in the chart that owns the webhook", cost),
		Command: s.kubectlOn("patch", webhook.Configuration, "-p", compactJSON(patch)),
	}
}
