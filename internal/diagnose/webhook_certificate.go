package diagnose

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"time"
)

// expiryNotice is how early an expiry is reported. A certificate in the first
// four fifths of its life is exempt, since short-lived ones rotate on their own.
const expiryNotice = 30 * 24 * time.Hour

var webhookCertificate = Rule{
	ID:    "webhook-certificate",
	Doc:   "A webhook's caBundle is empty, malformed, expired, about to expire, or of the wrong CA.",
	needs: []Input{InputWebhooks, InputCRDs},
	check: checkWebhookCertificate,
}

// bundlePlaceholder stands for the new bundle in a patch, until the shell's
// substitution takes its place.
const bundlePlaceholder = "<ca.crt>"

func checkWebhookCertificate(p *ruleRun) {
	for _, webhook := range p.Webhooks {
		if len(webhook.Match.Rules) == 0 {
			continue
		}
		if finding, ok := p.placeholderFinding(webhook.Configuration, "the webhook "+webhook.Name, webhook.Target, ".webhooks[]?.clientConfig.caBundle"); ok {
			p.report(webhook.subject(), finding)
			continue
		}
		patch := fmt.Sprintf(`{"webhooks":[{"name":%s,"clientConfig":{"caBundle":"%s"}}]}`, compactJSON(webhook.Name), bundlePlaceholder)
		if finding, ok := p.bundleFinding(webhook.Configuration, "the webhook "+webhook.Name, webhook.Target, p.refusedCall(webhook), "-p", patch); ok {
			finding.Impact = "Every call fails with an x509 error. " + webhookFailureImpact
			if !webhook.FailsClosed {
				finding.Severity = Warning
				finding.Impact = "Every call fails, and writes are admitted without the webhook's checks or changes."
			}
			p.report(webhook.subject(), finding)
		}
	}
	for _, crd := range p.CRDs {
		if !crd.Converts() {
			continue
		}
		if finding, ok := p.placeholderFinding(crd.Object, "the conversion webhook of "+crd.Object.Name, *crd.Conversion, ".spec.conversion.webhook.clientConfig.caBundle"); ok {
			p.report("conversion."+crd.Object.Name, finding)
			continue
		}
		patch := `{"spec":{"conversion":{"webhook":{"clientConfig":{"caBundle":"` + bundlePlaceholder + `"}}}}}`
		if finding, ok := p.bundleFinding(crd.Object, "the conversion webhook of "+crd.Object.Name, *crd.Conversion, p.refusedConversion(crd), "--type=merge", "-p", patch); ok {
			finding.Impact = "Every conversion fails with an x509 error. One failed list costs Argo CD the whole cluster."
			p.report("conversion."+crd.Object.Name, finding)
		}
	}
}

// placeholderFinding is for a manifest's bad caBundle that a controller will replace. field is its path for jq.
func (s *State) placeholderFinding(owner Object, what string, target Target, field string) (Finding, bool) {
	if !target.Rewritten || target.Injected {
		return Finding{}, false
	}
	verdict, bad := judgeBundle(target.CABundle, s.Now)
	return Finding{
		Severity: Warning,
		Summary:  fmt.Sprintf("The agent and a controller may fight over the caBundle of %s", what),
		Objects:  []Object{owner},
		Evidence: []string{"The manifest's caBundle " + verdict.problem, verdict.evidence, "A ClusterRole or a Job among the manifests may write it, so it looks like a placeholder"},
		Impact:   "Each sync puts the placeholder back, and calls fail until the controller replaces it again. The Application stays OutOfSync.",
		Remedy: []Step{{Text: "Take caBundle out of the manifest, so that the controller alone sets it."}, {
			Text:    withCost("Or add this to the Application's ignoreDifferences, with the sync option RespectIgnoreDifferences=true", IgnoreDifferencesCost),
			Snippet: snippet([]ignoredDifference{{Group: owner.Group, Kind: owner.Kind, Name: owner.Name, JQPaths: []string{field}}}),
		}},
	}, bad && verdict.severity == Error
}

func isCertificateError(text string) bool { return strings.Contains(text, "x509: ") }

// refusedCall returns the error of a call that failed on the webhook's certificate,
// unless its configuration has been written since.
func (s *State) refusedCall(webhook Webhook) string {
	failure, _ := find(s.Observed.WebhookFailures, func(f WebhookFailure) bool {
		return f.Webhook == webhook.Name && isCertificateError(f.Cause) && !webhook.Target.Changed.After(f.Last)
	})
	return failure.Cause
}

func (s *State) refusedConversion(crd CRD) string {
	failure, _ := find(s.Lists.Failures, func(f ListFailure) bool { return crd.failsInConversion(f) && isCertificateError(f.Cause) })
	return failure.Cause
}

// bundleFinding judges a caBundle. refusal is the x509 error of a call that was seen to fail, or empty.
func (p *ruleRun) bundleFinding(owner Object, what string, target Target, refusal string, patchArgs ...string) (Finding, bool) {
	if owner.planned() && target.Injected {
		return Finding{}, false // The injector replaces whatever the manifest holds.
	}
	verdict, bad := judgeBundle(target.CABundle, p.Now)
	if len(bytes.TrimSpace(target.CABundle)) == 0 {
		// A URL or an external name may have a publicly trusted certificate, but the
		// API server checks a Service's against NAME.NAMESPACE.svc, which none has.
		bad = target.Service != nil
		verdict = bundleVerdict{Error, "is empty", "With no caBundle the API server trusts only public CAs, and none signs a Service's name"}
		if owner.planned() {
			verdict.severity = Warning
			verdict.evidence = "No annotation, Job or role in the manifests shows that a CA will be injected; this is fine only if something else fills it in"
		}
	}
	evidence := []string{verdict.evidence}
	switch {
	case refusal == "" && !bad:
		return Finding{}, false
	case refusal == "":
	case bad && verdict.severity == Error:
		evidence = append(evidence, "A call failed: "+refusal)
	case strings.Contains(refusal, "signed by unknown authority"):
		verdict, evidence = bundleVerdict{severity: Error, problem: "is of the wrong CA"}, []string{"A call failed: " + refusal}
	default:
		// The CA is not the trouble: the webhook's own certificate has expired, or has other names.
		return Finding{
			Severity: Error,
			Summary:  "The API server refuses the certificate of " + what,
			Objects:  []Object{owner},
			Evidence: []string{"A call failed: " + refusal},
			Remedy:   []Step{{Text: "Give the webhook a certificate that is valid now and has the name in the error, and restart its pods."}},
		}, true
	}
	remedy := []Step{{Text: "Set caBundle to the base64 of the CA that signs the webhook's certificate, or have cert-manager inject it:",
		Snippet: "metadata:\n  annotations:\n    cert-manager.io/inject-ca-from: NAMESPACE/CERTIFICATE"}}
	if !owner.planned() {
		remedy = []Step{{Text: "Save the CA that signs the webhook's certificate as ca.crt, and publish it in place of the present bundle:", Command: p.publishBundle(owner, patchArgs)}}
		if target.Injected {
			remedy = append(remedy, Step{Text: "An annotation asks for this CA to be injected. See why its injector does not, or it may undo the patch."})
		}
	}
	return Finding{
		Severity: verdict.severity,
		Summary:  fmt.Sprintf("The caBundle of %s %s", what, verdict.problem),
		Objects:  []Object{owner},
		Evidence: evidence,
		Remedy:   remedy,
	}, true
}

func (s *State) publishBundle(owner Object, patchArgs []string) string {
	command := s.kubectlOn("patch", owner, patchArgs...)
	at := strings.LastIndex(command, bundlePlaceholder)
	return fmt.Sprintf(`test -s ca.crt && %s'"$(base64 <ca.crt | tr -d '\n')"'%s`, command[:at], command[at+len(bundlePlaceholder):])
}

type bundleVerdict struct {
	severity          Severity
	problem, evidence string
}

// judgeBundle goes by the best certificate, as a TLS client does: an expired CA
// beside its successor is how rotation looks.
func judgeBundle(bundle []byte, now time.Time) (verdict bundleVerdict, bad bool) {
	var best *x509.Certificate
	valid := func(c *x509.Certificate) bool { return !now.Before(c.NotBefore) && !now.After(c.NotAfter) }
	var lastExpiry time.Time
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		cert, err := x509.ParseCertificate(block.Bytes)
		if block.Type != "CERTIFICATE" || err != nil {
			continue
		}
		if best == nil || valid(cert) && !valid(best) || valid(cert) == valid(best) && cert.NotAfter.After(best.NotAfter) {
			best = cert
		}
		if cert.NotAfter.After(lastExpiry) {
			lastExpiry = cert.NotAfter
		}
	}
	if best == nil {
		return bundleVerdict{Error, "is malformed", fmt.Sprintf("Its %s hold no PEM certificate; it may be base64-encoded twice", Counted(len(bundle), "byte"))}, true
	}
	life := fmt.Sprintf("The certificate %q is valid from %s to %s", best.Subject, timestamp(best.NotBefore), timestamp(best.NotAfter))
	switch {
	case now.After(best.NotAfter):
		return bundleVerdict{Error, "has expired", life}, true
	case now.Before(best.NotBefore):
		return bundleVerdict{Error, "is not valid yet", life}, true
	case lastExpiry.Sub(now) < min(expiryNotice, best.NotAfter.Sub(best.NotBefore)/5):
		return bundleVerdict{Warning, "expires soon", life}, true
	}
	return bundleVerdict{}, false
}
