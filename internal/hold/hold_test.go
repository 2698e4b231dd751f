package hold

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/lists"
	"breakwater.dev/breakwater/manifests"
)

func TestWhatThePolicyReads(t *testing.T) {
	entries := []entry{
		{Withheld: lists.Withheld{Kind: "Secret"}, Destinations: []string{"prod eu", "https://prod", ""}},
		{Withheld: lists.Withheld{Group: "g", Kind: "Widget", MayDeploy: true}, Destinations: []string{"test"}},
		{Withheld: lists.Withheld{Group: "g", Kind: "Seen", StoredVersion: "v1"}, Destinations: []string{"test"}},
		{Withheld: lists.Withheld{Group: "g", Kind: "A\tprod\twait\n/ConfigMap"}, Destinations: []string{"test"}},
	}
	data, err := encode(entries)
	if want := "/Secret\thttps://prod\twait\n/Secret\tprod eu\twait\ng/Widget\ttest\tdeploy"; err != nil || data[kindsKey] != want {
		t.Errorf("got %q, %v", data[kindsKey], err)
	}
	if read, err := decode(&corev1.ConfigMap{Data: data}); err != nil || !slices.EqualFunc(read, entries, func(a, b entry) bool { return a.Withheld == b.Withheld }) {
		t.Errorf("it reads back as %+v, %v", read, err)
	}
	if !strings.Contains(manifests.Hold, "'"+lists.WaitMarker+"'") {
		t.Error("the policy looks for other words than Breakwater's refusal has")
	}
}

func TestWhichApplicationsMayOwnAKind(t *testing.T) {
	for status, want := range map[string]bool{
		`{}`: false,
		`{"resources":[{"group":"g","kind":"Widget"}]}`:                                   true,
		`{"resources":[{"group":"h","kind":"Widget"}]}`:                                   false,
		`{"operationState":{"syncResult":{"resources":[{"group":"g","kind":"Widget"}]}}}`: true,
		`{"sync":{"status":"Unknown"},"operationState":{}}`:                               true,
		`{"sync":{"status":"Unknown"}}`:                                                   false,
	} {
		var app argocd.Application
		if err := json.Unmarshal([]byte(status), &app.Status); err != nil || mayOwn(&app, schema.GroupKind{Group: "g", Kind: "Widget"}) != want {
			t.Errorf("%s: want %t (%v)", status, want, err)
		}
	}
}

// bareCluster has no hold. It serves the resources of the APIs that it maps.
type bareCluster map[string]string

func (c bareCluster) RoundTrip(r *http.Request) (*http.Response, error) {
	response := &http.Response{StatusCode: http.StatusNotFound, Header: http.Header{"Content-Type": {"application/json"}}, Body: http.NoBody}
	if resource := c[r.URL.Path]; resource != "" {
		response.StatusCode, response.Body = http.StatusOK, io.NopCloser(strings.NewReader(`{"kind":"APIResourceList","apiVersion":"v1","resources":[{"name":"`+resource+`"}]}`))
	}
	return response, nil
}

func (c bareCluster) keeper() *Keeper {
	return NewKeeper(kubernetes.NewForConfigOrDie(&rest.Config{Host: "https://hub.test", Transport: c}), DefaultName)
}

func nowhere() []string { return nil }

func TestWithNoHold(t *testing.T) {
	const admission, argo = "/apis/admissionregistration.k8s.io/v1", "/apis/argoproj.io/v1alpha1"
	for want, cluster := range map[string]bareCluster{
		"Kubernetes 1.30":            {admission: "validatingwebhookconfigurations"},
		"breakwater-hold is missing": {admission: "validatingadmissionpolicies", argo: "applications"},
		"":                           {admission: "validatingadmissionpolicies", argo: "rollouts"},
	} {
		if err := cluster.keeper().Record("", nowhere).CheckHold(t.Context()); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestTheKindsOfAClientThatHasGoneExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, keeper := t.Context(), bareCluster{}.keeper()
		go keeper.Run(ctx)
		gone, present := keeper.Record("gone", nowhere), keeper.Record("present", nowhere)
		set := func(record lists.Record, seen time.Time) {
			if err := record.Update(ctx, func([]lists.Withheld) []lists.Withheld { return []lists.Withheld{{ClientSeen: seen}} }); err != nil {
				t.Fatal(err)
			}
		}
		set(gone, time.Now().Add(-time.Hour))
		for minute := range 7 {
			set(present, time.Now())
			// After a start, every client gets time to come back.
			if time.Sleep(59 * time.Second); len(present.Kinds(ctx)) != 1 || (len(gone.Kinds(ctx)) == 1) != (minute < 5) {
				t.Errorf("in minute %d: %v and %v", minute, present.Kinds(ctx), gone.Kinds(ctx))
			}
		}
	})
}
