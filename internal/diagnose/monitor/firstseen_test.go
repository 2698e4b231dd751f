package monitor

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/internal/diagnose"
)

// The fixture is from "breakwater serve" at b5d0ff6, on a cluster with two leftover APIServices.
func TestFindingsKeepTheAgesThatAReleaseStored(t *testing.T) {
	stored, err := os.ReadFile("testdata/b5d0ff6/snapshot.findings")
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "snapshot.findings")
	if err := os.WriteFile(path, stored, 0o600); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		written := time.Date(2026, time.December, 31, 8, 25, 0, 0, time.UTC)
		time.Sleep(time.Until(written.Add(24 * time.Hour)))
		w, fleet := &world{}, &Fleet{}
		for _, group := range []string{"forgotten.example.com", "leftover.example.com"} {
			w.leftovers = append(w.leftovers, diagnose.APIService{Object: diagnose.Object{Name: "v1." + group}, GroupVersion: schema.GroupVersion{Group: group, Version: "v1"}})
		}
		w.join(t.Context(), fleet, diagnose.Cluster{}, path)
		found := faults(t, fleet)
		for _, finding := range found {
			if seen := finding.CreationTimestamp.Truncate(time.Minute); !seen.Equal(written) {
				t.Errorf("%s was first seen at %s", finding.Name, seen)
			}
		}
		if len(found) != len(w.leftovers) {
			t.Errorf("the findings are %+v", found)
		}
	})
}
