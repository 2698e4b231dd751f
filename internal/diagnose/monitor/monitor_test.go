package monitor

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/source"
)

// world is what a monitor looks at, and what it has done.
type world struct {
	sync.Mutex
	crds      []diagnose.CRD
	apis      []diagnose.APIService
	leftovers []diagnose.APIService
	sources   []source.Status
	lists     []source.ListReport
	runs      int
	fetches   int
	log       strings.Builder
}

func (w *world) start(t *testing.T) *Fleet {
	fleet := &Fleet{}
	w.join(t.Context(), fleet, diagnose.Cluster{}, "")
	return fleet
}

func (w *world) join(ctx context.Context, fleet *Fleet, cluster diagnose.Cluster, firstSeenPath string) {
	var maxInterval time.Duration
	if cluster.Name != "" {
		maxInterval = time.Minute
	}
	monitor := New(Inputs{
		Cluster: cluster, MaxInterval: maxInterval, FirstSeenPath: firstSeenPath,
		Lists: func() []source.ListReport {
			w.Lock()
			defer w.Unlock()
			return w.lists
		},
		Watched: func(state *diagnose.State) {
			w.Lock()
			defer w.Unlock()
			w.runs++
			state.CRDs, state.APIServices = slices.Clone(w.crds), slices.Clone(w.apis)
			state.LocalAPIServices = w.leftovers
			state.Coverage.Read(diagnose.InputCRDs, diagnose.InputAPIServices)
		},
		Sources: func() ([]source.Status, bool) { return w.sources, true },
		Definitions: func(context.Context) (diagnose.OpenAPI, error) {
			w.Lock()
			defer w.Unlock()
			w.fetches++
			return diagnose.OpenAPI{Date: time.Now(), Definitions: sets.New("other")}, nil
		},
	})
	log := funcr.New(func(_, line string) {
		w.Lock()
		defer w.Unlock()
		w.log.WriteString(line + "\n")
	}, funcr.Options{})
	go fleet.Follow(klog.NewContext(ctx, log), monitor)
}

// after makes a change, lets time pass, and returns the count of fetches and the log.
func (w *world) after(pause time.Duration, change func()) (int, string) {
	w.Lock()
	change()
	w.Unlock()
	time.Sleep(pause)
	w.Lock()
	defer w.Unlock()
	return w.fetches, w.log.String()
}

func TestUpstreamSchemaIsFetchedOnlyUnderSuspicion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{}
		w.start(t)
		addCRD := func() {
			w.crds = append(w.crds, diagnose.CRD{Group: "g", Established: time.Now(), Versions: []diagnose.CRDVersion{{Name: "v1", Served: true}}})
		}
		if fetches, _ := w.after(2*time.Hour, addCRD); fetches != 0 {
			t.Fatalf("%d fetches from a healthy cluster", fetches)
		}
		shadow := func() { w.apis = []diagnose.APIService{{GroupVersion: schema.GroupVersion{Group: "g", Version: "v1"}}} }
		fetches, log := w.after(30*time.Minute, shadow)
		if fetches != 1 || strings.Count(log, `"New finding"`) != 1 {
			t.Fatalf("want one fetch and one log line for a lasting shadow, got %d and:\n%s", fetches, log)
		}
		for range 120 {
			fetches, _ = w.after(5*time.Second, addCRD)
		}
		if fetches < 3 || fetches > 8 {
			t.Errorf("%d fetches in ten minutes of new CRDs", fetches)
		}
		later, log := w.after(2*time.Hour, func() { w.apis = nil })
		if later != fetches || !strings.Contains(log, `"Finding cleared" "finding"="shadowed-crd"`) {
			t.Errorf("%d more fetches after the remedy, and:\n%s", later-fetches, log)
		}
	})
}

func TestEveryInterventionIsAFinding(t *testing.T) {
	for cause, rule := range map[source.Cause]string{
		source.InvalidSchema: "invalid-openapi", source.MissingSchema: "invalid-openapi", source.Unavailable: "unavailable-apiservice",
		source.ListsFail: "unlistable-resource", source.ConversionWebhook: "conversion-webhook-down",
	} {
		synctest.Test(t, func(t *testing.T) {
			gv := schema.GroupVersion{Group: "g", Version: "v1"}
			w := &world{sources: []source.Status{{GroupVersion: gv, Notes: []source.Note{{Cause: cause, Resource: "things"}}}}}
			if cause == source.ConversionWebhook {
				w.crds = []diagnose.CRD{{Group: "g", Plural: "things", Conversion: &diagnose.Target{}}}
			} else {
				w.apis = []diagnose.APIService{{GroupVersion: gv}}
			}
			if cause == source.ConversionWebhook || cause == source.ListsFail {
				w.lists = []source.ListReport{{Resource: gv.WithResource("things"), Outcome: source.ListFails, Cause: cause, Withheld: true}}
			}
			began := time.Now()
			monitor := w.start(t)
			time.Sleep(time.Minute)
			findings, err := monitor.Findings()
			if err != nil || findings[0].Rule != rule || !findings[0].CreationTimestamp.Time.Equal(began) {
				t.Errorf("%s: want %s since the start, got %+v, %v", cause, rule, findings, err)
			}
			if last := findings[len(findings)-1]; last.Name != "not-checked.kept-hook" {
				t.Errorf("hooks were not read, yet the last finding is %s", last.Name)
			}
		})
	}
}
