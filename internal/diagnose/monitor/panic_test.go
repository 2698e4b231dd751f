package monitor

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/apiserver/v1alpha1"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/source"
)

func TestAPanicInOneClustersRulesShowsAndEndsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		healthy := &world{}
		fleet := healthy.start(t)
		var mended atomic.Bool
		broken := New(Inputs{
			Cluster: diagnose.Cluster{Name: "broken"},
			Watched: func(*diagnose.State) {
				if !mended.Load() {
					panic("injected")
				}
			},
			Sources:     func() ([]source.Status, bool) { return nil, true },
			Lists:       func() []source.ListReport { return nil },
			Definitions: func(context.Context) (diagnose.OpenAPI, error) { return diagnose.OpenAPI{}, nil },
		})
		go fleet.Follow(klog.NewContext(t.Context(), logr.Discard()), broken)
		shown := func() bool {
			time.Sleep(time.Minute)
			findings, err := fleet.Findings()
			if err != nil {
				t.Fatal(err)
			}
			return slices.ContainsFunc(findings, func(f v1alpha1.Finding) bool {
				return f.Cluster == "broken" && strings.Contains(strings.Join(f.Evidence, " "), "injected")
			})
		}
		if !shown() || broken.Failure() == nil {
			t.Error("the panic is hidden")
		}
		if mended.Store(true); shown() || broken.Failure() != nil {
			t.Error("the rules did not run again")
		}
	})
}
