package diagnose

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

func crdOf(group, kind string) CRD {
	plural := strings.ToLower(kind) + "s"
	return CRD{
		Object: Object{Kind: "CustomResourceDefinition", Name: plural + "." + group}, Group: group, Kind: kind, Plural: plural,
		Versions: []CRDVersion{{Name: "v1", Served: true}}, Established: now().AddDate(0, 0, -1),
	}
}

func managing(name, group, kind, namespace string, errors ...string) Application {
	return Application{Name: name, Resources: []Object{{Group: group, Kind: kind, Namespace: namespace, Name: name}}, Errors: errors}
}

// whom gives a report's findings in order, each with its Applications. A "!" marks one whose error it explains.
func whom(report Report) (lines []string) {
	for _, finding := range report.Findings {
		line := finding.Rule + ":"
		for _, application := range finding.Applications {
			if line += " " + application.Name; application.Error != "" {
				line += "!"
			}
		}
		lines = append(lines, line)
	}
	for _, application := range report.Unexplained {
		lines = append(lines, "unexplained: "+application.Name)
	}
	return lines
}

func TestAFindingNamesItsApplications(t *testing.T) {
	widgets := crdOf("example.com", "Widget")
	failedList := Lists{Failures: []ListFailure{{Resource: schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}}}}
	const lost = "ComparisonError: failed to sync cluster: failed to load initial state of resource Widget.example.com: 500"
	const refused = `ComparisonError: failed to load initial state of resource Pod: User "argo" cannot list resource "pods"`
	forbidden := Lists{Forbidden: []ForbiddenList{{Resource: schema.GroupResource{Resource: "pods"}, User: "me"}}}
	webhook := func(name, resource string) Webhook {
		return Webhook{
			Configuration: Object{Kind: "ValidatingWebhookConfiguration", Name: "policy"}, Name: name, FailsClosed: true,
			Target: Target{Service: &ServiceRef{Namespace: "policy", Name: "gone"}},
			Match: WebhookMatch{
				Rules:             []admissionv1.RuleWithOperations{{Rule: admissionv1.Rule{APIGroups: []string{""}, Resources: []string{resource}}}},
				NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"guarded": "yes"}},
			},
		}
	}
	for name, c := range map[string]struct {
		state State
		rule  Rule
		want  []string
	}{
		"a lost cluster": {
			State{CRDs: []CRD{widgets}, Lists: failedList, Applications: []Application{
				managing("a", "", "Secret", "", lost), managing("b", "", "Secret", ""), managing("c", "", "Secret", "", "ComparisonError: repository not found"),
				managing("d", "", "Secret", "", "ComparisonError: failed to load initial state of resource Thing.other.io: 500"),
			}},
			unlistableResource, []string{"unlistable-resource: a! b c d", "unexplained: c", "unexplained: d"},
		},
		"behind Breakwater": {
			State{CRDs: []CRD{widgets}, Lists: failedList, Cluster: Cluster{Connected: true}, Applications: []Application{
				managing("user", "example.com", "Widget", ""), managing("sibling", "example.com", "Gadget", ""),
			}},
			unlistableResource, []string{"unlistable-resource: user"},
		},
		"the user's own rights": {
			State{Lists: forbidden, Applications: []Application{managing("a", "", "Pod", "", refused)}},
			forbiddenResource, []string{"forbidden-resource:", "unexplained: a"},
		},
		"Argo CD's rights": {
			State{Lists: forbidden, Cluster: Cluster{AsAgent: true, Connected: true}, Applications: []Application{managing("a", "", "Pod", "", refused), managing("b", "", "Secret", "")}},
			forbiddenResource, []string{"forbidden-resource: a! b"},
		},
		"two webhooks": {
			State{
				Webhooks:        []Webhook{webhook("maps.example.com", "configmaps"), webhook("pods.example.com", "pods")},
				Listed:          []ListedKind{{GroupKind: schema.GroupKind{Kind: "ConfigMap"}, Resource: "configmaps"}},
				NamespaceLabels: map[string]map[string]string{"guarded": {"guarded": "yes"}, "free": {}},
				Applications: []Application{
					managing("map", "", "ConfigMap", "guarded"), managing("exempt", "", "ConfigMap", "free"),
					managing("web", "apps", "Deployment", "guarded", `The sync failed: failed calling webhook "pods.example.com": no endpoints`),
				},
			},
			webhookUnreachable, []string{"webhook-unreachable: web!", "webhook-unreachable: map"},
		},
	} {
		if diff := cmp.Diff(c.want, whom(run(fullyRead(c.state), c.rule))); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestTheCauseComesBeforeItsSymptom(t *testing.T) {
	gv := schema.GroupVersion{Group: "example.com", Version: "v1"}
	state := fullyRead(State{
		CRDs:             []CRD{crdOf(gv.Group, "Report"), crdOf("late.io", "Thing")},
		APIServices:      []APIService{{Object: Object{Kind: "APIService", Name: "v1.example.com"}, GroupVersion: gv}},
		LocalAPIServices: []APIService{{Object: Object{Kind: "APIService", Name: "v1.left.io"}, GroupVersion: schema.GroupVersion{Group: "left.io", Version: "v1"}}},
		OpenAPI:          OpenAPI{Definitions: sets.New("other"), Date: now()},
	})
	report := Run(state)
	if diff := cmp.Diff([]string{"shadowed-crd:", "frozen-openapi:", "orphan-apiservice:"}, whom(report)); diff != "" || report.Findings[1].Follows != report.Findings[0].Name {
		t.Errorf("%s in %+v", diff, report.Findings)
	}
}

func TestEffectsNameRules(t *testing.T) {
	for id, effect := range effects() {
		for _, named := range append(effect.follows, id) {
			if !slices.ContainsFunc(Rules(), func(rule Rule) bool { return rule.ID == named }) {
				t.Errorf("there is no rule %s", named)
			}
		}
	}
}

func TestHeavyResource(t *testing.T) {
	reports := schema.GroupKind{Group: "example.com", Kind: "Report"}
	for want, state := range map[string]State{
		"warning: Report.example.com has 8000 objects":            {Listed: []ListedKind{{GroupKind: reports, Objects: 8000}}},
		"warning: Report.example.com has at least 100000 objects": {Listed: []ListedKind{{GroupKind: reports, Objects: 100000, Partial: true}}},
		"warning: Report.example.com has 1000 objects":            {Listed: []ListedKind{{GroupKind: reports, Objects: 1000, Bytes: 30 << 20}}},
		"info: Pod":    {Listed: []ListedKind{{GroupKind: schema.GroupKind{Kind: "Pod"}, Objects: 8000, BuiltIn: true}}},
		"info: Report": {Listed: []ListedKind{{GroupKind: reports, Objects: 8000}}, Applications: []Application{managing("a", reports.Group, reports.Kind, "")}},
		"passed":       {Listed: []ListedKind{{GroupKind: reports, Objects: 4000, Bytes: 16 << 20}}},
	} {
		expect(t, heavyResource, fullyRead(state), want)
	}
}

func TestOnlyAWarningOffersToDeleteAHeavyCRD(t *testing.T) {
	remedyAt := func(bytes int) []Step {
		crd := crdOf("example.com", "Anvil")
		crd.Versions[0].SchemaBytes = bytes
		return run(fullyRead(State{CRDs: []CRD{crd}}), heavyCRDs).Findings[0].Remedy
	}
	if remedy := remedyAt(noticeableSchemaBytes); slices.ContainsFunc(remedy, func(step Step) bool { return step.Command != "" }) {
		t.Errorf("an info finding has a command: %+v", remedy)
	}
	for list, deletes := range map[string]bool{"true": true, "echo anvil/in-use": false, "false": false} {
		script := fmt.Sprintf(`kubectl() { if [ "$1" = get ]; then %s; else echo "$@"; fi; }; %s`, list, remedyAt(heavySchemaBytes)[1].Command)
		output, _ := exec.CommandContext(t.Context(), "sh", "-c", script).Output() // It fails unless it deletes.
		if strings.HasPrefix(string(output), "delete customresourcedefinition/anvils.example.com") != deletes {
			t.Errorf("after a list that runs %q, the remedy runs %q", list, output)
		}
	}
}
