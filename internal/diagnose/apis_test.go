package diagnose

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"
)

func widgets() CRD {
	return CRD{
		Object: Object{Name: "widgets.a.example.com"}, Group: "a.example.com", Kind: "Widget", Plural: "widgets",
		Versions:       []CRDVersion{{Name: "v1", Served: true, Storage: true}, {Name: "v2", Served: true}},
		StoredVersions: []string{"v1"}, Established: now().Add(-time.Hour),
	}
}

func TestFrozenOpenAPI(t *testing.T) {
	state := fullyRead(State{CRDs: []CRD{widgets()}, OpenAPI: OpenAPI{Date: now(), Definitions: sets.New("com.example.a.v1.Widget")}})
	expect(t, frozenOpenAPI, state, "error")

	state.CRDs[0].Established = now().Add(-time.Second)
	expect(t, frozenOpenAPI, state, "passed")

	state.CRDs[0] = widgets()
	state.APIServices = []APIService{{GroupVersion: schema.GroupVersion{Group: "a.example.com", Version: "v2"}}}
	expect(t, frozenOpenAPI, state, "passed")
}

func TestAnUnexplainedFailureIsStillAFinding(t *testing.T) {
	state := fullyRead(State{CRDs: []CRD{widgets()}, OpenAPI: OpenAPI{Failure: "503"}})
	expect(t, invalidOpenAPI, state, "error: The API server's /openapi/v2 is unusable")

	state.APIServices = []APIService{{GroupVersion: schema.GroupVersion{Group: "a.example.com", Version: "v1"}}}
	expect(t, invalidOpenAPI, state, "passed")
	expect(t, shadowedCRD, state, "error")
}

func TestALiveCRDStaysServedUntilItsReplacementIsAvailable(t *testing.T) {
	api := APIService{
		Object:       Object{Kind: "APIService", Name: "v1.a.example.com", File: "chart.yaml:1"},
		GroupVersion: schema.GroupVersion{Group: "a.example.com", Version: "v1"},
	}
	_, findings := shadowedCRD.run(fullyRead(State{CRDs: []CRD{widgets()}, APIServices: []APIService{api}}))
	const want = "kubectl wait apiservice/v1.a.example.com --for=condition=Available && kubectl patch"
	if got := findings[0].Remedy[0].Command; !strings.HasPrefix(got, want) {
		t.Errorf("got %s", got)
	}
}

func TestASchemaThatDidNotArriveIsNotCalledBroken(t *testing.T) {
	api := APIService{GroupVersion: schema.GroupVersion{Group: "a.example.com", Version: "v1"}}
	defect := SchemaDefect{GroupVersion: api.GroupVersion, WorkedAround: true, Missing: true}
	_, findings := invalidOpenAPI.run(fullyRead(State{APIServices: []APIService{api}, SchemaDefects: []SchemaDefect{defect}}))
	if f := findings[0]; !strings.Contains(f.Summary, "cannot be fetched") || strings.Contains(fmt.Sprint(f.Remedy), "delete") {
		t.Errorf("got %+v", f)
	}
}

func TestHeavyCRDsCountsServedVersions(t *testing.T) {
	state := fullyRead(State{CRDs: []CRD{widgets()}})
	heavy := &state.CRDs[0].Versions[1]
	heavy.SchemaBytes = heavySchemaBytes
	expect(t, heavyCRDs, state, "warning")
	heavy.Served = false
	expect(t, heavyCRDs, state, "passed")
}

func TestConversionWebhookDown(t *testing.T) {
	crd := widgets()
	crd.Conversion = &Target{Service: &ServiceRef{"default", "converter", 443}}
	state := fullyRead(State{CRDs: []CRD{crd}})
	expect(t, conversionWebhookDown, state, "warning")

	state.Lists.Failures = []ListFailure{{InConversion: true, Resource: schema.GroupVersionResource{Group: crd.Group, Version: "v2", Resource: crd.Plural}}}
	expect(t, conversionWebhookDown, state, "error")
	expect(t, unlistableResource, state, "passed")

	// With objects in two versions, turning one off would hide some of them.
	state.CRDs[0].StoredVersions = []string{"v1", "v2"}
	if _, findings := conversionWebhookDown.run(state); len(findings[0].Remedy) != 1 {
		t.Errorf("the only safe remedy is to mend the webhook: %+v", findings[0].Remedy)
	}
}

func TestKeptHook(t *testing.T) {
	for name, c := range map[string]struct {
		annotations map[string]string
		want        string
	}{
		"default policy":  {map[string]string{helmHook: "test, pre-upgrade"}, "warning"},
		"after success":   {map[string]string{helmHook: "pre-install", helmDeletePolicy: "hook-failed, hook-succeeded"}, "warning"},
		"Argo CD's own":   {map[string]string{argoHook: "PreSync"}, "warning"},
		"only on failure": {map[string]string{argoHook: "PreSync", argoDeletePolicy: "HookFailed"}, "passed"},
		"never synced":    {map[string]string{helmHook: "test"}, "passed"},
		"overridden":      {map[string]string{helmHook: "pre-install", argoHook: "Skip"}, "passed"},
	} {
		t.Run(name, func(t *testing.T) {
			c.annotations[helmResourcePolicy] = "keep"
			c.annotations["kubectl.kubernetes.io/last-applied-configuration"] = "a password"
			hook, _ := SummarizeHook(Object{Kind: "Secret", Name: "s"}, c.annotations)
			if len(hook.Annotations) != len(c.annotations)-1 {
				t.Errorf("kept %v", hook.Annotations)
			}
			expect(t, keptHook, fullyRead(State{Hooks: []Hook{hook}}), c.want)
		})
	}
}

func TestOnlyFieldsOfComparedObjectsCanBeIgnored(t *testing.T) {
	secret := Object{Kind: "Secret", Name: "s"}
	if got := IgnoreDifferences([]Drift{{Object: secret, OnlyOnce: true}, {Object: secret, Hook: true, Fields: []string{"/data/a"}}}); got != "" {
		t.Errorf("got %s", got)
	}
	const want = `spec:
  ignoreDifferences:
  - jsonPointers:
    - /data/a
    - /stringData/a
    kind: Secret
    name: s
  syncPolicy:
    syncOptions:
    - RespectIgnoreDifferences=true`
	if got := IgnoreDifferences([]Drift{{Object: secret, Fields: []string{"/stringData/a"}}}); got != want {
		t.Errorf("got %s", got)
	}
}

func TestOnlyTheSameResourceIsAClash(t *testing.T) {
	for name, c := range map[string]struct {
		group     string
		resources sets.Set[string]
		want      string
	}{
		"the same":  {"a.example.com", sets.New("widgets", "gadgets"), "error"},
		"not known": {"a.example.com", nil, "error"},
		"different": {"a.example.com", sets.New("gadgets"), "info"},
		"OpenShift": {"security.openshift.io", sets.New("widgets"), "passed"},
	} {
		t.Run(name, func(t *testing.T) {
			crd := widgets()
			crd.Group = c.group
			state := fullyRead(State{CRDs: []CRD{crd}, APIServices: []APIService{{GroupVersion: schema.GroupVersion{Group: c.group, Version: "v1"}, Resources: c.resources}}})
			expect(t, shadowedCRD, state, c.want)
			if state.HasShadowedCRD() != (c.want == "error") {
				t.Error("only a clash explains a failure of /openapi/v2")
			}
		})
	}
}

func TestOrphanAPIService(t *testing.T) {
	gv := schema.GroupVersion{Group: "a.example.com", Version: "v1"}
	orphaned := func() *State { return fullyRead(State{LocalAPIServices: []APIService{{GroupVersion: gv}}}) }
	expect(t, orphanAPIService, orphaned(), "error")
	withCRD, builtIn, unread := orphaned(), orphaned(), orphaned()
	withCRD.CRDs, builtIn.ServedAPIs = []CRD{widgets()}, sets.New(gv)
	unread.Coverage.Miss(InputCRDs, "forbidden")
	expect(t, orphanAPIService, withCRD, "passed")
	expect(t, orphanAPIService, builtIn, "passed")
	expect(t, orphanAPIService, unread, "not-checked")
}

func TestThresholds(t *testing.T) {
	state := fullyRead(State{CRDs: []CRD{widgets()}, APIServices: []APIService{{DiscoveryTook: time.Second}}})
	state.CRDs[0].Deletion = &Deletion{Since: now().Add(-59 * time.Second)}
	expect(t, stuckCRD, state, "passed")
	expect(t, slowDiscovery, state, "passed")
	state.Now, state.APIServices[0].DiscoveryTook = now().Add(2*time.Second), 2*time.Second
	expect(t, stuckCRD, state, "error")
	expect(t, slowDiscovery, state, "warning")
}

func TestForbiddenResource(t *testing.T) {
	state := fullyRead(State{Lists: Lists{Forbidden: []ForbiddenList{{Resource: schema.GroupResource{Group: "g", Resource: "things"}, User: "agent", OnlyWatch: true}}}})
	expect(t, forbiddenResource, state, "warning: agent may not watch things.g")
	state.Lists.Forbidden[0].OnlyWatch = false
	expect(t, forbiddenResource, state, "error: agent may not list things.g")
}

func TestOwnerOf(t *testing.T) {
	const helm = "meta.helm.sh/release-name: app, meta.helm.sh/release-namespace: ns"
	for metadata, want := range map[string]string{
		`{}`:                            "",
		`{annotations: {` + helm + `}}`: "Helm release ns/app",
		`{annotations: {` + helm + `}, labels: {helm.toolkit.fluxcd.io/name: app}}`:                   "Flux HelmRelease app",
		`{annotations: {argocd.argoproj.io/tracking-id: "shop:apps/Deployment:ns/web"}}`:              "Argo CD Application shop",
		`{ownerReferences: [{kind: Role, name: a}, {kind: Provider, name: gcp, controller: true}]}`:   "Provider gcp",
		`{managedFields: [{manager: kube-apiserver, subresource: status}, {manager: some-operator}]}`: "field manager some-operator",
	} {
		var object metav1.ObjectMeta
		if err := yaml.UnmarshalStrict([]byte(metadata), &object); err != nil || OwnerOf(&object) != want {
			t.Errorf("%s: want %q, got %q (%v)", metadata, want, OwnerOf(&object), err)
		}
	}
}
