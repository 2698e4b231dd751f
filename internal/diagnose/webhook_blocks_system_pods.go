package diagnose

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var webhookBlocksSystemPods = Rule{
	ID:    "webhook-blocks-system-pods",
	Doc:   "A fail-closed webhook must admit the pods of kube-system, which it needs in order to run.",
	needs: []Input{InputWebhooks},
	uses:  []Input{InputNamespaces},
	check: checkWebhookBlocksSystemPods,
}

func checkWebhookBlocksSystemPods(p *ruleRun) {
	for _, webhook := range p.Webhooks {
		if !webhook.guardsPods() {
			continue
		}
		switch result := p.matchesSystemPods(webhook.Match); result.answer {
		case unknown:
			p.undecided(webhook.Configuration, webhook.Name+": "+result.reasons[0])
		case yes:
			p.report(webhook.subject(), p.systemPodsFinding(webhook, result.reasons))
		}
	}
}

// matchesSystemPods says whether any pod of kube-system must pass the webhook.
func (p *ruleRun) matchesSystemPods(match WebhookMatch) verdict {
	namespace := selects(match.NamespaceSelector, p.namespaceLabels(metav1.NamespaceSystem), "namespaceSelector", "the namespace kube-system")
	if namespace.answer == no {
		return namespace
	}
	workloads := slices.DeleteFunc(slices.Clone(p.Workloads), func(w Workload) bool { return w.Object.Namespace != metav1.NamespaceSystem })
	if len(workloads) == 0 {
		// Nearly every cluster has this one, so it stands in for those that were not read.
		dns := &corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"k8s-app": "kube-dns"}}}
		workloads = []Workload{SummarizeWorkload(Object{Kind: "Deployment", Namespace: metav1.NamespaceSystem, Name: "coredns"}, dns)}
	}
	var likeliest verdict
	for _, workload := range workloads {
		if result := p.matchesPod(match, workload.podIn(metav1.NamespaceSystem), "pods like those of "+workload.Object.String()); result.answer > likeliest.answer {
			likeliest = result
		}
	}
	return namespace.and(likeliest)
}

func (s *State) systemPodsFinding(webhook Webhook, reasons []string) Finding {
	finding := Finding{
		Severity: Warning,
		Summary:  fmt.Sprintf("The webhook %s must admit the pods of kube-system", webhook.Name),
		Objects:  []Object{webhook.Configuration},
		Evidence: append([]string{"failurePolicy is Fail, and its rules match the creation of pods"}, reasons...),
		Impact: "While the webhook is down, no network or DNS pod can be created. New nodes then never get ready, " +
			"so after the loss of its nodes a webhook that runs in the cluster cannot come back.",
		Remedy: []Step{s.exemptNamespace(webhook, metav1.NamespaceSystem)},
	}
	if ref := webhook.Target.Service; ref != nil && !webhook.Configuration.planned() {
		if reason := s.unreachable(*ref); reason != "" {
			finding.Severity = Error
			finding.Evidence = append(finding.Evidence, "It blocks them now: "+reason)
		}
	}
	return finding
}
