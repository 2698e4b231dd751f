package diagnose

import (
	"regexp"
	"strings"
	"testing"
	"time"
	"unique"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

// everyFault makes each rule fire, so that a new rule cannot slip past the tests of remedies.
func everyFault(t *testing.T) *State {
	shadowed, other := schema.GroupVersion{Group: "a.example.com", Version: "v1"}, schema.GroupVersion{Group: "b.example.com", Version: "v1"}
	secret := Object{Kind: "Secret", Name: "s"}
	crd := widgets()
	crd.Versions[0].SchemaBytes = heavySchemaBytes
	crd.Conversion = &Target{Service: &ServiceRef{"default", "converter", 443}}
	crd.Deletion = &Deletion{Since: now().Add(-time.Hour), Remaining: []RemainingObject{{Object: secret}}}
	failure := []ListFailure{{Resource: other.WithResource("things")}}
	return fullyRead(State{
		CRDs:             []CRD{crd},
		APIServices:      []APIService{{GroupVersion: shadowed, Unavailable: "down"}, {GroupVersion: other, DiscoveryTook: time.Minute}},
		LocalAPIServices: []APIService{{}},
		Webhooks:         []Webhook{webhookOnPods(t, "a", "")},
		Hooks:            []Hook{{Object: secret, Annotations: map[string]string{helmHook: "pre-install", helmResourcePolicy: "keep"}}},
		OpenAPI:          OpenAPI{Date: now(), Definitions: sets.New("other")},
		SchemaDefects:    []SchemaDefect{{GroupVersion: other}},
		Lists:            Lists{Failures: failure, Unwatchable: failure, Forbidden: []ForbiddenList{{}}},
		Drifts:           []Drift{{Object: secret, Fields: []string{"/data/a"}}},
		RemovedVersions:  []RemovedVersion{{Object: secret}},
		Plan: Plan{
			Manifests:   []Manifest{{Object: secret, CopyBytes: 1 << 20, Shape: unique.Make(`{"a":null}`)}},
			LiveKinds:   sets.New[schema.GroupVersionKind](),
			LiveSchemas: map[schema.GroupVersionKind]Schema{{Kind: "Secret"}: {Root: apiextensionsv1.JSONSchemaProps{Properties: map[string]apiextensionsv1.JSONSchemaProps{"b": {}}}}},
			Upgrades: []CRDUpgrade{{
				Live:    CRD{Versions: []CRDVersion{{Name: "v0", Storage: true}, {Name: "v1"}}, StoredVersions: []string{"v0"}},
				Planned: CRD{Versions: []CRDVersion{{Name: "v1", Storage: true}}},
				Written: map[string][]Object{"v0": {secret}},
			}},
		},
		Listed:           []ListedKind{{Objects: floodObjects}},
		UnusableClusters: []UnusableCluster{{}, {Rival: secret}},
		Observed: Observed{
			Loops: []WriteLoop{{Object: secret, Managers: []string{"argocd-controller", "other"}}}, Churn: []CRDChurn{{}},
			KeptDeletes: []KeptDelete{{Object: Object{Kind: "Secret", Name: "pruned"}}},
		},
	})
}

func TestEveryRemedyThatRemovesSomethingSaysItsCost(t *testing.T) {
	report := Run(everyFault(t))
	for _, check := range report.Checks {
		if check.Status != Found {
			t.Errorf("everyFault lacks a fault for %s", check.Rule)
		}
	}
	changes := regexp.MustCompile(`kubectl (delete|patch|annotate) |served: false|NotIn|ignoreDifferences|managedFieldsManagers|respectRBAC|apiGroups`)
	for _, finding := range report.Findings {
		for _, step := range finding.Remedy {
			// A caBundle that fails every call has nothing to lose.
			if changes.MatchString(step.Command+step.Snippet) && !strings.Contains(step.Text, ". Cost: ") && !strings.Contains(step.Command, "caBundle") {
				t.Errorf("%s does not say what this costs: %+v", finding.Rule, step)
			}
		}
	}
}
