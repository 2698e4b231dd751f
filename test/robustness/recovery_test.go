package robustness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/harness"
	"breakwater.dev/breakwater/test/robustness/history"
)

// A baseline is the healthy cluster's documents, without the group that churns.
type baseline struct {
	groups      []apidiscoveryv2.APIGroupDiscovery
	definitions map[string]json.RawMessage
	v3          map[string]v3Entry
}

type v3Entry struct{ ServerRelativeURL string }

func getJSON[T any](ctx context.Context, config *rest.Config, path, accept string) (decoded T, err error) {
	reply, err := harness.Get(ctx, config, path, "Accept", accept)
	if err == nil {
		err = reply.Expect(http.StatusOK)
	}
	if err == nil {
		err = json.Unmarshal(reply.Body, &decoded)
	}
	return decoded, err
}

func steadyGroups(ctx context.Context, config *rest.Config) ([]apidiscoveryv2.APIGroupDiscovery, error) {
	list, err := getJSON[apidiscoveryv2.APIGroupDiscoveryList](ctx, config, "/apis", harness.AcceptAggregatedDiscovery)
	return slices.DeleteFunc(list.Items, func(g apidiscoveryv2.APIGroupDiscovery) bool { return g.Name == churnGroup }), err
}

// numberedCopy ends the name of a backend's own copy of a shared type. Upstream's numbers depend on the order of its merge.
var numberedCopy = regexp.MustCompile(`_v\d+\b`)

func steadyDefinitions(ctx context.Context, config *rest.Config) (map[string]json.RawMessage, error) {
	v2, err := getJSON[struct{ Definitions map[string]json.RawMessage }](ctx, config, "/openapi/v2", "application/json")
	maps.DeleteFunc(v2.Definitions, func(name string, _ json.RawMessage) bool {
		return strings.HasPrefix(name, "com.example.churn.") || numberedCopy.MatchString(name)
	})
	for name, definition := range v2.Definitions {
		v2.Definitions[name] = numberedCopy.ReplaceAll(definition, nil)
	}
	return v2.Definitions, err
}

func v3Index(ctx context.Context, config *rest.Config) (map[string]v3Entry, error) {
	index, err := getJSON[struct{ Paths map[string]v3Entry }](ctx, config, "/openapi/v3", "application/json")
	return index.Paths, err
}

// takeBaseline waits until every fault's group is in all of upstream's documents.
func (r *run) takeBaseline(ctx context.Context, faults []apiFault) (b baseline) {
	direct := r.cluster.Config(r.agent)
	harness.Eventually(r.t, "upstream's documents to be complete", func() error {
		var errs [3]error
		b.groups, errs[0] = steadyGroups(ctx, direct)
		b.v3, errs[1] = v3Index(ctx, direct)
		b.definitions, errs[2] = steadyDefinitions(ctx, direct)
		for _, fault := range faults {
			discovered := slices.ContainsFunc(b.groups, func(g apidiscoveryv2.APIGroupDiscovery) bool {
				return g.Name == fault.group && len(g.Versions[0].Resources) > 0
			})
			if fault.transient {
				if discovered || b.definitions[fault.definition()] != nil {
					return fmt.Errorf("%s is still there", fault.group)
				}
				continue
			}
			if !discovered || b.v3["apis/"+fault.group+"/v1"] == (v3Entry{}) || b.definitions[fault.definition()] == nil {
				return errors.Join(fmt.Errorf("%s is missing from one", fault.group), errors.Join(errs[:]...), nudgeAll(ctx, faults))
			}
		}
		return errors.Join(errs[:]...)
	})
	return b
}

// awaitHealthyUpstream waits until the API server itself has recovered, which starts the replicas' clock.
func (r *run) awaitHealthyUpstream(ctx context.Context, want baseline, faults []apiFault) {
	direct := r.cluster.Config(r.agent)
	harness.Eventually(r.t, "upstream to recover", func() error {
		index, err := v3Index(ctx, direct)
		if err != nil {
			return err
		}
		for _, fault := range faults {
			if path := "apis/" + fault.group + "/v1"; fault.altersSchema && index[path] != want.v3[path] {
				return errors.Join(fmt.Errorf("the v3 index has %v for %s", index[path], path), nudgeAll(ctx, faults))
			}
		}
		if err := want.compareDiscovery(ctx, direct); err != nil {
			return errors.Join(err, nudgeAll(ctx, faults))
		}
		return nil
	})
}

// nudgeAll makes the API server try again now at what it failed to read, and not in a minute or more.
func nudgeAll(ctx context.Context, faults []apiFault) (err error) {
	for _, fault := range faults {
		if fault.backend != nil && !fault.transient {
			err = errors.Join(err, fault.backend.Nudge(ctx))
		}
	}
	sleep(ctx, time.Second)
	return err
}

func (b baseline) compareDiscovery(ctx context.Context, config *rest.Config) error {
	groups, err := steadyGroups(ctx, config)
	if err == nil && !reflect.DeepEqual(b.groups, groups) {
		return fmt.Errorf("discovery differs (-healthy +now):\n%s", cmp.Diff(b.groups, groups))
	}
	return err
}

func (b baseline) compareSchema(ctx context.Context, config *rest.Config) error {
	definitions, err := steadyDefinitions(ctx, config)
	if err != nil {
		return err
	}
	for name := range definitions {
		if b.definitions[name] == nil {
			return fmt.Errorf("v2 has the extra definition %s", name)
		}
	}
	for name, healthy := range b.definitions {
		if definitions[name] == nil {
			return fmt.Errorf("v2 lacks the definition %s", name)
		}
		if slices.Equal(healthy, definitions[name]) {
			continue
		}
		var want, got map[string]any // The order of keys is free.
		if err := errors.Join(json.Unmarshal(healthy, &want), json.Unmarshal(definitions[name], &got)); err != nil {
			return fmt.Errorf("definition %s: %w", name, err)
		}
		if !reflect.DeepEqual(want, got) {
			return fmt.Errorf("definition %s differs (-healthy +now):\n%s", name, cmp.Diff(want, got))
		}
	}
	return nil
}

func (r *run) awaitRecovery(ctx context.Context, replica int, want baseline) {
	recovery := history.Recovery{Replica: replica, Span: history.Span{Start: r.now()}}
	config := r.replicas[replica].Config(r.agent)
	for {
		err := want.compareDiscovery(ctx, config)
		if err == nil {
			err = want.compareSchema(ctx, config)
		}
		recovery.End = r.now()
		if err == nil {
			break
		}
		if recovery.End-recovery.Start > history.RecoveryBound {
			recovery.Difference = err.Error()
			break
		}
		sleep(ctx, 500*time.Millisecond)
	}
	record(r, &r.history.Recoveries, recovery)
}

func (r *run) sampleFootprint(ctx context.Context) {
	replica := r.replicas[survivor]
	collected, err := harness.Get(ctx, &rest.Config{Host: replica.MetricsURL}, "/debug/pprof/heap?gc=1")
	harness.Must(r.t, errors.Join(err, collected.Expect(http.StatusOK)))
	metrics, err := replica.Metrics(ctx)
	harness.Must(r.t, err)
	sample := history.Sample{
		At:         r.now(),
		HeapBytes:  metrics.Sum("go_memstats_heap_alloc_bytes"),
		Resident:   metrics.Sum("process_resident_memory_bytes"),
		Goroutines: metrics.Sum("go_goroutines"),
	}
	record(r, &r.history.Samples, sample)
	r.logf("healthy: %.1f MB live, %.0f MB resident, %.0f goroutines", sample.HeapBytes/1e6, sample.Resident/1e6, sample.Goroutines)
}
