package diagnose

import (
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
)

func TestStoredVersionDropped(t *testing.T) {
	old, stored := CRDVersion{Name: "v0", Served: true}, CRDVersion{Name: "v1", Served: true, Storage: true}
	upgrade := func(storedVersions string, written bool, planned ...CRDVersion) CRDUpgrade {
		u := CRDUpgrade{
			Live:    CRD{Group: "g", Plural: "things", Versions: []CRDVersion{old, stored}, StoredVersions: strings.Fields(storedVersions)},
			Planned: CRD{Versions: planned},
		}
		if written {
			u.Written = map[string][]Object{"v0": {{Kind: "Thing", Name: "t"}}}
		}
		return u
	}
	for name, c := range map[string]struct {
		upgrade          CRDUpgrade
		webhookVersions  string
		want, has, lacks string
	}{
		"an unused version":         {upgrade: upgrade("v1", false, stored), webhookVersions: "*", want: "passed"},
		"stored, and only unserved": {upgrade: upgrade("v0 v1", false, CRDVersion{Name: "v0"}, stored), want: "passed"},
		"stored once":               {upgrade: upgrade("v0 v1", false, stored), want: "error", has: `"storedVersions":["v1"]`, lacks: "/storage"},
		"stored now":                {upgrade: upgrade("v1", false, CRDVersion{Name: "v0", Served: true, Storage: true}), want: "error", has: "/storage", lacks: "managedFields"},
		"no version in common":      {upgrade: upgrade("v1", false, CRDVersion{Name: "v2", Storage: true}), want: "error", has: "share no version", lacks: "kubectl"},
		"in managedFields":          {upgrade: upgrade("v1", true, stored), want: "error", has: "managedFields", lacks: "storedVersions"},
		"written, and unserved":     {upgrade: upgrade("v1", true, CRDVersion{Name: "v0"}, stored), want: "warning", has: "Move every manifest", lacks: "kubectl"},
		"a webhook's only version":  {upgrade: upgrade("v1", false, stored), webhookVersions: "v0", want: "warning", has: "Upgrade the webhook", lacks: "kubectl"},
	} {
		t.Run(name, func(t *testing.T) {
			rule := admissionv1.Rule{APIGroups: []string{"g"}, APIVersions: strings.Fields(c.webhookVersions), Resources: []string{"things"}}
			state := fullyRead(State{
				Plan:     Plan{Upgrades: []CRDUpgrade{c.upgrade}},
				Webhooks: []Webhook{{Match: WebhookMatch{Rules: []admissionv1.RuleWithOperations{{Rule: rule}}}}},
			})
			expect(t, storedVersionDropped, state, c.want)
			if _, findings := storedVersionDropped.run(state); len(findings) > 0 {
				if remedy := fmt.Sprint(findings[0].Remedy); !strings.Contains(remedy, c.has) || strings.Contains(remedy, c.lacks) {
					t.Errorf("the remedy is %s", remedy)
				}
			}
		})
	}
}
