package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/harness"
)

const (
	watchCount  = 5000
	watchEvents = 20
)

func (b *bench) watches(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	object, err := b.createConfigMap(ctx, "watched")
	if err != nil {
		return err
	}
	before, err := b.liveMemory(ctx)
	if err != nil {
		return err
	}
	client := b.through.NewClient()
	defer client.Close()
	request := measure.JSON("/api/v1/namespaces/watched/configmaps?watch=1&resourceVersion=" + object.ResourceVersion)
	var readers sync.WaitGroup
	var deliveries atomic.Int64
	seen := make([][]string, watchCount)
	for i := range seen {
		stream, err := client.Open(ctx, request)
		if err != nil {
			return fmt.Errorf("watch %d: %w", i, err)
		}
		defer stream.Body.Close()
		readers.Go(func() { seen[i] = readVersions(stream.Body, &deliveries) })
	}

	var written []string
	for i := range watchEvents {
		object.Data["turn"] = fmt.Sprint(i)
		if object, err = b.cluster.Client.CoreV1().ConfigMaps("watched").Update(ctx, object, metav1.UpdateOptions{}); err != nil {
			return err
		}
		written = append(written, object.ResourceVersion)
		// The API server ends a watch whose buffer fills, so each event is delivered before the next.
		err := harness.Until(ctx, func(context.Context) error {
			if missing := int64(len(written)*watchCount) - deliveries.Load(); missing > 0 {
				return fmt.Errorf("%d watches did not get event %d", missing, i)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	readers.Wait()
	wrong := len(slices.DeleteFunc(seen, func(versions []string) bool { return slices.Equal(versions, written) }))
	after, err := b.liveMemory(ctx)
	if err != nil {
		return err
	}
	defer b.profile(ctx, "watches", 0)()
	b.report.compare(row{
		what:       fmt.Sprintf("%d watches of %d events: watches that lost or reordered one", watchCount, watchEvents),
		breakwater: fmt.Sprint(wrong), verdict: judge("none", wrong == 0, ""),
	})
	b.report.compare(row{what: "Memory for each watch", breakwater: fmt.Sprintf("%s resident, %s live",
		size(int(after.resident-before.resident)/watchCount), size(int(after.live-before.live)/watchCount))})
	return nil
}

func readVersions(stream io.Reader, deliveries *atomic.Int64) (versions []string) {
	for decoder := json.NewDecoder(stream); len(versions) < watchEvents; deliveries.Add(1) {
		var event struct{ Object corev1.ConfigMap }
		if decoder.Decode(&event) != nil {
			break
		}
		versions = append(versions, event.Object.ResourceVersion)
	}
	return versions
}

type memory struct{ resident, live float64 }

// liveMemory counts the heap and the stacks after a collection. Resident memory alone would
// understate what fits into pages that the process already holds.
func (b *bench) liveMemory(ctx context.Context) (memory, error) {
	for range 2 { // The first only moves pooled buffers aside.
		if _, err := harness.Get(ctx, &rest.Config{Host: b.front.MetricsURL}, "/debug/pprof/heap?gc=1"); err != nil {
			return memory{}, err
		}
	}
	m, err := b.front.Metrics(ctx)
	return memory{m.Sum("process_resident_memory_bytes"), m.Sum("go_memstats_heap_alloc_bytes") + m.Sum("go_memstats_stack_inuse_bytes")}, err
}
