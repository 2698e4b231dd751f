package hotloop

import (
	"fmt"
	"hash/maphash"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"breakwater.dev/breakwater/internal/diagnose"
)

const (
	tick     = 50 * time.Millisecond
	selector = `.webhooks[name="w"].namespaceSelector`
)

func parse(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := object.UnmarshalJSON([]byte(text)); err != nil {
		t.Fatal(err)
	}
	return object
}

// configuration is a webhook configuration whose selector manager has just set to value.
func configuration(t *testing.T, version int, manager, value string) *unstructured.Unstructured {
	return parse(t, fmt.Sprintf(`{"apiVersion":"admissionregistration.k8s.io/v1","kind":"ValidatingWebhookConfiguration",
		"metadata":{"name":"c","resourceVersion":"%d","generation":%[1]d,"managedFields":[
			{"manager":"installer","time":"1999-01-01T00:00:00Z","fieldsV1":{"f:webhooks":{"k:{\"name\":\"w\"}":{"f:rules":{}}}}},
			{"manager":%q,"time":%q,"fieldsV1":{"f:webhooks":{"k:{\"name\":\"w\"}":{"f:namespaceSelector":{}}}}}]},
		"webhooks":[{"name":"w","namespaceSelector":{"matchLabels":{"a":%q}}}]}`,
		version, manager, time.Now().UTC().Format(time.RFC3339), value))
}

func repeat(duration, interval time.Duration, step func(i int)) {
	for i := range int(duration / interval) {
		step(i)
		time.Sleep(interval)
	}
}

// keepWriting makes a write at each tick, and examines those that the detector asks for, as the guard does.
func keepWriting(d *Detector, w Write, duration time.Duration, exchange func(i int) (Sent, Object)) {
	repeat(duration, tick, func(i int) {
		if sent, result := exchange(i); d.Wrote(w) {
			d.Examine(w, sent, result)
		}
	})
}

func fight(t *testing.T, d *Detector, duration, interval time.Duration) {
	repeat(duration, interval, func(i int) {
		manager := []string{"platform", "owner"}[i%2]
		d.Changed(ValidatingWebhooks(), configuration(t, i, manager, manager))
	})
}

func TestAFightIsNamedAndThenForgotten(t *testing.T) {
	for _, interval := range []time.Duration{5 * time.Millisecond, tick, 500 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			d := NewDetector()
			fight(t, d, shortestWatch, interval)
			kind := ValidatingWebhooks()
			want := []diagnose.WriteLoop{{
				Object:   diagnose.Object{Group: kind.Group, Kind: kind.Name, Resource: kind.Resource, Name: "c"},
				Rate:     float64(time.Second / interval),
				Managers: []string{"owner", "platform"},
				Fields:   []string{selector},
			}}
			if diff := cmp.Diff(want, d.Loops()); diff != "" {
				t.Errorf("one write in %v: %s", interval, diff)
			}
			time.Sleep(reportedFor + time.Second)
			if len(d.Loops()) != 0 || len(d.histories) != 0 {
				t.Errorf("a loop that has ended is remembered: %+v", d.Loops())
			}
		})
	}
}

func TestBurstsAndSlowChangesAreNoLoops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := NewDetector()
		for range 5 {
			fight(t, d, 3*time.Second, tick)
			if loops := d.Loops(); len(loops) != 0 {
				t.Fatalf("a burst is %+v", loops)
			}
			time.Sleep(5 * time.Second)
		}
		fight(t, d, time.Minute, time.Second)
		if loops := d.Loops(); len(loops) != 0 {
			t.Errorf("one change a second is %+v", loops)
		}
	})
}

func TestOneManagerAloneIsNamedWithItsField(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := NewDetector()
		repeat(shortestWatch, tick, func(i int) { d.Changed(ValidatingWebhooks(), configuration(t, i, "owner", strconv.Itoa(i))) })
		if got := d.Loops(); len(got) != 1 || fmt.Sprint(got[0].Managers, got[0].Fields) != "[owner] ["+selector+".matchLabels.a]" {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAnUpdateNamesARivalThatNoWatchShows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := NewDetector()
		w := Write{Object: Ref{Resource: "things", Name: "c"}, Caller: Caller{Manager: "owner"}}
		// Each value is new, so only the change of hands shows the loop.
		keepWriting(d, w, 8*time.Second, func(i int) (Sent, Object) {
			return Sent{Read: configuration(t, 2*i, "platform", "x").GetManagedFields()}, configuration(t, 2*i+1, "owner", strconv.Itoa(i))
		})
		loop, confirmed := d.Confirmed(w)
		if !confirmed || fmt.Sprint(loop.Managers) != "[owner platform]" || loop.Fields[0] != selector {
			t.Errorf("got %+v, %t", loop, confirmed)
		}
	})
}

func TestReapplyingDuringARolloutIsNoLoop(t *testing.T) {
	for _, fought := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			d := NewDetector()
			w := Write{Object: Ref{Resource: "deployments", Name: "c"}, Caller: Caller{Manager: "operator"}}
			generation := 1
			keepWriting(d, w, 20*time.Second, func(i int) (Sent, Object) {
				if fought {
					generation += 2
				}
				return Sent{}, parse(t, fmt.Sprintf(`{"kind":"Deployment","spec":{"replicas":500},"status":{"readyReplicas":%d},
					"metadata":{"name":"c","resourceVersion":"%[1]d","generation":%d,
					"managedFields":[{"manager":"operator","time":"1999-01-01T00:00:00Z"}]}}`, i, generation))
			})
			if _, confirmed := d.Confirmed(w); confirmed != fought {
				t.Errorf("with a rival: %t, but confirmed: %t", fought, confirmed)
			}
		})
	}
}

func TestOnlyThePartiesToAFightAreConfirmed(t *testing.T) {
	now := func() *metav1.Time { return new(metav1.Now()) }
	long := &metav1.Time{Time: time.Unix(1, 0)}
	for name, result := range map[string]func(i int) *unstructured.Unstructured{
		"a bystander that makes progress": func(i int) *unstructured.Unstructured {
			object := configuration(t, i, []string{"platform", "owner"}[i%2], "x")
			object.SetAnnotations(map[string]string{"progress": strconv.Itoa(i)})
			object.SetManagedFields(append(object.GetManagedFields(), metav1.ManagedFieldsEntry{Manager: "caller", Time: now()}))
			return object
		},
		"a bystander whose applies change nothing": func(i int) *unstructured.Unstructured {
			object := configuration(t, i, []string{"platform", "owner"}[i%2], strconv.Itoa(i%2))
			object.SetManagedFields(append(object.GetManagedFields(),
				metav1.ManagedFieldsEntry{Manager: "caller", Operation: metav1.ManagedFieldsOperationApply, Time: long}))
			return object
		},
		"an operator that reports progress in the status": func(i int) *unstructured.Unstructured {
			object := parse(t, fmt.Sprintf(`{"kind":"Thing","metadata":{"resourceVersion":"%d","generation":1},"status":{"done":%[1]d}}`, i))
			object.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: "caller", Time: long}, {Manager: "caller", Subresource: "status", Time: now()}})
			return object
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := NewDetector()
			w := Write{Object: Ref{Resource: "things", Name: "c"}, Caller: Caller{Manager: "caller"}}
			keepWriting(d, w, 20*time.Second, func(i int) (Sent, Object) { return Sent{Apply: true}, result(i) })
			if loop, confirmed := d.Confirmed(w); confirmed {
				t.Errorf("%s would be damped for %+v", name, loop)
			}
		})
	}
}

// A patch that only removes a field moves no manager's time.
func TestAnEarlierApplyDoesNotHideALoopOfPatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := NewDetector()
		w := Write{Object: Ref{Resource: "things", Name: "c"}, Caller: Caller{Manager: "operator"}}
		keepWriting(d, w, 20*time.Second, func(i int) (Sent, Object) {
			return Sent{}, parse(t, fmt.Sprintf(`{"kind":"Thing","metadata":{"resourceVersion":"%d",
				"managedFields":[{"manager":"operator","operation":"Apply","time":"1999-01-01T00:00:00Z"}]}}`, i))
		})
		if _, confirmed := d.Confirmed(w); !confirmed {
			t.Error("the loop is not confirmed")
		}
	})
}

func TestAFloodNeitherGrowsTheDetectorNorHidesAWatchedLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := NewDetector()
		for i := range 2 * maxCounters {
			for caller := range 2 * maxCallers {
				d.Wrote(Write{Object: Ref{Name: strconv.Itoa(i)}, Caller: Caller{Identity: uint64(caller)}})
			}
		}
		if d.counters.Len() != maxCounters || len(d.histories) != maxHistories || len(d.histories[Ref{Name: "0"}].callers) != maxCallers {
			t.Errorf("%d counters and %d histories", d.counters.Len(), len(d.histories))
		}
		fight(t, d, shortestWatch, tick)
		if len(d.Loops()) != 1 {
			t.Errorf("got %+v", d.Loops())
		}
	})
}

func TestSchemasAreNotKept(t *testing.T) {
	const schemaBytes, crds = 1 << 20, 20
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		d, before := NewDetector(), heap()
		repeat(shortestWatch, time.Second/2, func(version int) {
			for name := range crds {
				crd := parse(t, fmt.Sprintf(`{"kind":"C","metadata":{"name":"c%d"}}`, name))
				schema := map[string]any{"openAPIV3Schema": map[string]any{"description": strings.Repeat(strconv.Itoa(version), schemaBytes)}}
				crd.Object["spec"] = map[string]any{"versions": []any{map[string]any{"name": "v1", "schema": schema}}}
				d.Changed(CRDs(), crd)
			}
		})
		if grown := heap() - before; grown > schemaBytes {
			t.Errorf("%d looping CRDs take %d bytes", crds, grown)
		}
		if got := d.Loops(); len(got) != crds || fmt.Sprint(got[0].Fields) != `[.spec.versions[name="v1"].schema.openAPIV3Schema]` {
			t.Errorf("got %+v", got)
		}
	})
}

// Any object has a bounded snapshot, and does not differ from itself.
func FuzzSnapshot(f *testing.F) {
	f.Add(`{"kind":"C","spec":{"a":[{"name":"x"},{"name":"x"},1,null],"b":[{"type":"t"}]}}`, `{"f:spec":{"f:a":{},"k:{\"name\":1}":{}}}`)
	f.Add(`{"kind":"C","a":`+strings.Repeat(`{"a":`, 100)+`1`+strings.Repeat(`}`, 101), `{"v:`)
	f.Fuzz(func(t *testing.T, text, fields string) {
		var object unstructured.Unstructured
		if object.UnmarshalJSON([]byte(text)) != nil {
			return
		}
		seed, managed := maphash.MakeSeed(), []metav1.ManagedFieldsEntry{{Manager: "m", FieldsV1: metav1.NewFieldsV1(fields)}}
		first, err := newVersion(seed, &object, managed)
		if err != nil {
			t.Fatal(err)
		}
		second, _ := newVersion(seed, &object, managed)
		diff := second.since(first.snapshot)
		if first.content != second.content || len(diff.fields)+len(diff.managers) > 0 || len(first.values) > maxFields || len(first.ownedFields) > maxFields {
			t.Errorf("got %+v from %d values", diff, len(first.values))
		}
	})
}
