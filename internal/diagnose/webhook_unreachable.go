package diagnose

import (
	"fmt"
	"slices"
	"strings"
)

var webhookUnreachable = Rule{
	ID:    "webhook-unreachable",
	Doc:   "The API server cannot call an admission webhook.",
	needs: []Input{InputWebhooks, InputServices},
	check: checkWebhookUnreachable,
}

const webhookFailureImpact = "Every write that it matches fails, dry runs included. Flux stays red until its next interval, and Argo CD's sync fails."

func checkWebhookUnreachable(p *ruleRun) {
	for _, webhook := range p.Webhooks {
		p.checkWebhookReachable(webhook)
	}
	// The API server names only the webhook, which may be one that we cannot see.
	for _, failure := range p.Observed.WebhookFailures {
		known := slices.ContainsFunc(p.Webhooks, func(w Webhook) bool { return w.Name == failure.Webhook })
		if !known && !p.Coverage.Complete(InputWebhooks) {
			p.report(failure.Webhook, Finding{
				Severity: Warning,
				Summary:  fmt.Sprintf("Calls to the webhook %s fail", failure.Webhook),
				Evidence: []string{failure.evidence()},
				Impact:   webhookFailureImpact,
				Remedy: []Step{{
					Text:    "Find its configuration, and mend the server that it names:",
					Command: p.kubectl("get", "validatingwebhookconfigurations,mutatingwebhookconfigurations", "--output=yaml"),
				}},
			})
		}
	}
}

func (p *ruleRun) checkWebhookReachable(webhook Webhook) {
	if len(webhook.Match.Rules) == 0 {
		return
	}
	finding := Finding{
		Severity: Warning,
		Summary:  fmt.Sprintf("Calls to the webhook %s fail", webhook.Name),
		Objects:  []Object{webhook.Configuration},
		Impact:   webhookFailureImpact,
		Remedy:   []Step{{Text: "Mend the server at the webhook's URL."}},
	}
	if !webhook.FailsClosed {
		finding.Impact = "Writes that it matches may wait for its timeout, and are then admitted without its checks or changes."
	}
	if ref := webhook.Target.Service; ref != nil {
		finding.Objects = append(finding.Objects, p.serviceObject(*ref))
		finding.Remedy = []Step{p.inspectBackend(*ref)}
		if reason := p.unreachable(*ref); reason != "" {
			finding.Summary = fmt.Sprintf("The webhook %s cannot be reached", webhook.Name)
			finding.Evidence = append(finding.Evidence, reason)
			if webhook.FailsClosed {
				finding.Severity = Error
			}
		}
	}
	for _, failure := range p.Observed.WebhookFailures {
		if failure.Webhook == webhook.Name {
			finding.Evidence = append(finding.Evidence, failure.evidence())
		}
	}
	if len(finding.Evidence) == 0 {
		if p.outsideCluster(webhook.Target) && !p.SeesWebhookCalls {
			p.undecided(webhook.Configuration, webhook.Name+" has no endpoints to judge it by, and no webhook is dialled")
		}
		return
	}
	if webhook.Configuration.planned() {
		finding.Remedy = []Step{{Text: "Add the Service to the manifests, or correct the name, namespace and port in the webhook's clientConfig."}}
	} else {
		finding.Remedy = append(finding.Remedy, Step{
			Text:    withCost("If it was uninstalled, remove the webhook that was left behind", "writes are then admitted without its checks or changes"),
			Command: p.kubectlOn("patch", webhook.Configuration, "-p", `{"webhooks":[{"name":`+compactJSON(webhook.Name)+`,"$patch":"delete"}]}`),
		})
	}
	p.report(webhook.subject(), finding)
}

func (f WebhookFailure) evidence() string {
	return fmt.Sprintf("%s failed between %s and %s, the last with: %s", Counted(f.Failures, "call"), timestamp(f.First), timestamp(f.Last), f.Cause)
}

// subject tells a webhook from every other: names repeat across configurations.
func (w Webhook) subject() string {
	kind := strings.ToLower(strings.TrimSuffix(w.Configuration.Kind, "WebhookConfiguration"))
	return kind + "." + w.Configuration.Name + "." + w.Name
}
