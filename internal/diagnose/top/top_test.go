package top

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"breakwater.dev/breakwater/internal/diagnose"
)

// flood returns a kind with 1,000 objects of 1 kB, such as "Report.x.io".
func flood(name string, owners ...string) diagnose.ListedKind {
	kind := diagnose.ListedKind{GroupKind: schema.ParseGroupKind(name), Objects: 1000, Bytes: 1_000_000, Owners: sets.New[schema.GroupKind](), Roots: sets.New[string]()}
	kind.BuiltIn = !strings.HasSuffix(name, ".x.io")
	for _, owner := range owners {
		kind.Owners.Insert(schema.ParseGroupKind(owner))
	}
	return kind
}

func managing(kinds ...string) diagnose.Application {
	application := diagnose.Application{Name: "app", Namespace: "shop"}
	for _, name := range kinds {
		kind := schema.ParseGroupKind(name)
		application.Resources = append(application.Resources, diagnose.Object{Group: kind.Group, Kind: kind.Kind})
	}
	return application
}

func rank(t *testing.T, argo *ArgoCD, clusters ...Cluster) Report {
	t.Helper()
	report, err := New("a fleet", clusters, argo, ByBytes)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func TestOnlyAKindThatNothingNeedsIsExcluded(t *testing.T) {
	changed := func(kind diagnose.ListedKind, change func(*diagnose.ListedKind)) diagnose.ListedKind {
		change(&kind)
		return kind
	}
	showsOrphans := managing("Deployment.apps", "Service")
	showsOrphans.ShowsOrphans = true
	report := rank(t, &ArgoCD{Whole: true, Applications: []diagnose.Application{showsOrphans, managing("Elsewhere.x.io")}}, Cluster{
		Applications: []diagnose.Application{showsOrphans},
		Kinds: []diagnose.ListedKind{
			flood("Report.x.io"), flood("OnReport.x.io", "Report.x.io"), flood("Elsewhere.x.io"), flood("ConfigMap"), flood("Endpoints"),
			flood("ReplicaSet.apps", "Deployment.apps"), flood("Pod", "ReplicaSet.apps"), flood("OnPod.x.io", "Pod"),
			flood("Between.x.io", "Deployment.apps"), flood("Below.x.io", "Between.x.io"), flood("UnderUnread.x.io", "Unread.x.io"),
			changed(flood("Unread.x.io"), func(k *diagnose.ListedKind) { k.Partial = true }),
			changed(flood("Tracked.x.io"), func(k *diagnose.ListedKind) { k.Tracked = true }),
			changed(flood("Orphan.x.io"), func(k *diagnose.ListedKind) { k.Roots.Insert("shop") }),
			changed(flood("Few.x.io"), func(k *diagnose.ListedKind) { k.Objects, k.Bytes = 3, 3000 }),
		},
	})
	got := map[string]Use{}
	for _, kind := range report.Kinds {
		got[kind.Kind] = kind.Use
	}
	if diff := cmp.Diff(map[string]Use{
		"Report": Unused, "OnReport": Unused, "Few": Unused, "Elsewhere": Managed, "Tracked": Managed, "ConfigMap": Kept, "Unread": Unknown,
		"ReplicaSet": Tree, "Pod": Tree, "Between": Tree, "OnPod": Leaf, "Below": Leaf, "Endpoints": Leaf, "Orphan": Leaf, "UnderUnread": Leaf,
	}, got); diff != "" {
		t.Error(diff)
	}
	want := &Proposal{
		Kinds: []string{"OnReport.x.io", "Report.x.io"}, Value: "- apiGroups:\n  - x.io\n  kinds:\n  - OnReport\n  - Report\n",
		Saving: Saving{Cost{Objects: 2000, Bytes: 2_000_000}, 2000 * memoryPerObject},
	}
	if diff := cmp.Diff(want, report.Exclusions); diff != "" {
		t.Error(diff)
	}
	if plain, leaves := report.Text(5, false), report.Text(5, true); strings.Contains(plain, "- OnPod") || !strings.Contains(leaves, "- OnPod") || strings.Contains(leaves, "- Between") {
		t.Errorf("only --leaves may exclude a leaf, and nothing above one:\n%s\n%s", plain, leaves)
	}
}

func TestExclusionsKeepToTheClustersThatAreKnown(t *testing.T) {
	known := Cluster{Server: "https://[::1]:6443", Kinds: []diagnose.ListedKind{flood("Report.x.io")}}
	uncompared := Cluster{Server: "https://new", Kinds: known.Kinds, Applications: []diagnose.Application{{Uncompared: true}}}
	for name, report := range map[string]Report{
		"some were chosen":       rank(t, &ArgoCD{}, known),
		"one is unread":          rank(t, &ArgoCD{Whole: true}, known, Cluster{Reason: "no route"}),
		"one has unknown wishes": rank(t, &ArgoCD{Whole: true}, known, uncompared),
	} {
		var filters []diagnose.ResourceFilter
		if err := yaml.Unmarshal([]byte(report.Exclusions.Value), &filters); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff([]string{`https://\[::1\]:6443`}, filters[0].Clusters); diff != "" || report.Exclusions.Saving.Objects != 1000 {
			t.Errorf("%s: %s in %+v", name, diff, report.Exclusions)
		}
	}
	for name, report := range map[string]Report{"no Argo CD": rank(t, nil, known), "no known cluster": rank(t, &ArgoCD{Whole: true}, uncompared)} {
		if report.Exclusions != nil || strings.Contains(report.Text(5, true), "resource.exclusions") {
			t.Errorf("%s: %+v", name, report.Exclusions)
		}
	}
}

func TestThePrintedValueHoldsThePresentOne(t *testing.T) {
	const leases = "- apiGroups: [coordination.k8s.io]\n  kinds: [Lease]"
	for present, kept := range map[string]string{
		"# why\n" + leases + "\n\n":                                    "# why",
		"  # indented\n" + leases:                                      "# indented",
		strings.ReplaceAll("# CRLF\n"+leases, "\n", "\r\n"):            "# CRLF",
		"  - apiGroups: [coordination.k8s.io]\n    kinds: [Lease]\n":   "Lease",
		`[{"apiGroups": ["coordination.k8s.io"], "kinds": ["Lease"]}]`: "Lease",
		leases + "\n---\n":                                             "Lease",
	} {
		text := rank(t, &ArgoCD{Whole: true, Exclusions: present}, Cluster{Kinds: []diagnose.ListedKind{flood("Report.x.io")}}).Text(5, false)
		var settings struct{ Data map[string]string }
		var got []diagnose.ResourceFilter
		if err := yaml.Unmarshal([]byte("data:\n"+text[strings.Index(text, "  resource.exclusions"):]), &settings); err != nil {
			t.Fatalf("%v in:\n%s", err, text)
		}
		err := yaml.Unmarshal([]byte(settings.Data["resource.exclusions"]), &got)
		want := []diagnose.ResourceFilter{{APIGroups: []string{"coordination.k8s.io"}, Kinds: []string{"Lease"}}, {APIGroups: []string{"x.io"}, Kinds: []string{"Report"}}}
		if diff := cmp.Diff(want, got); diff != "" || err != nil || !strings.Contains(text, kept) {
			t.Errorf("after %q: %v %s in:\n%s", present, err, diff, text)
		}
	}
}
