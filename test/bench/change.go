package main

import (
	"bytes"
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"breakwater.dev/breakwater/test/bench/measure"
	"breakwater.dev/breakwater/test/harness"
)

// addCRD creates one CRD, and returns its group once direct discovery lists it.
// That is the first moment at which an agent could ask for its schema.
func (b *bench) addCRD(ctx context.Context) (group string, err error) {
	if err := b.idle(ctx); err != nil {
		return "", err
	}
	b.changes++
	crd := newCRD(b.changes)
	client := b.direct.NewClient()
	defer client.Close()
	if _, err := b.cluster.Extensions.ApiextensionsV1().CustomResourceDefinitions().Create(ctx, crd, metav1.CreateOptions{}); err != nil {
		return "", err
	}
	listing := measure.JSON("/apis/" + crd.Spec.Group + "/" + crd.Spec.Versions[0].Name)
	return crd.Spec.Group, wait.PollUntilContextTimeout(ctx, 2*time.Millisecond, harness.Patience, true, func(ctx context.Context) (bool, error) {
		_, err := client.Time(ctx, listing)
		return err == nil, nil
	})
}

func holds(v2 measure.Reply, group string) bool {
	return bytes.Contains(v2.Body, []byte("/apis/"+group+"/"))
}

// changeThroughFront times the first request after each of several new CRDs. Each must be current.
func (b *bench) changeThroughFront(ctx context.Context, request measure.Request) (measure.Series, error) {
	var series measure.Series
	client := b.through.NewClient()
	defer client.Close()
	for range 7 {
		if _, err := client.Time(ctx, request); err != nil {
			return series, err
		}
		group, err := b.addCRD(ctx)
		if err != nil {
			return series, err
		}
		reply, err := client.Fetch(ctx, request)
		if err != nil {
			return series, err
		}
		if !holds(reply, group) {
			return series, fmt.Errorf("the front's v2 lacks %s, which direct discovery lists", group)
		}
		series.Add(reply.Took, nil)
	}
	return series, nil
}

// changeDirect first lets the API server finish its background work, since its schema may trail
// its discovery. That wait is not charged to it.
func (b *bench) changeDirect(ctx context.Context) (series measure.Series, lastGroup string, err error) {
	for range b.rounds {
		if lastGroup, err = b.addCRD(ctx); err != nil {
			return series, "", err
		}
		if err := b.idle(ctx); err != nil {
			return series, "", err
		}
		reply, err := b.fetchDirectV2(ctx)
		if err != nil {
			return series, "", err
		}
		if !holds(reply, lastGroup) {
			return series, "", fmt.Errorf("the API server's v2 lacks %s", lastGroup)
		}
		series.Add(reply.Took, nil)
	}
	return series, lastGroup, nil
}

// fetchDirectV2 asks again if the API server gives up, as it does after a minute while the build goes on.
func (b *bench) fetchDirectV2(ctx context.Context) (reply measure.Reply, err error) {
	var failed time.Duration
	err = harness.Until(ctx, func(ctx context.Context) (err error) {
		started := time.Now()
		if reply, err = fetchOnce(ctx, b.direct, measure.V2()); err != nil {
			failed += time.Since(started)
		}
		return err
	})
	reply.Took += failed
	return reply, err
}

func (b *bench) oneChange(ctx context.Context) error {
	cache, err := b.cache(ctx)
	if err != nil {
		return err
	}
	if _, err := fetchOnce(ctx, cache, measure.V2()); err != nil {
		return err
	}
	profiled := b.profile(ctx, "change", 10*time.Second)
	ours, err := b.changeThroughFront(ctx, measure.V2())
	profiled()
	if err != nil {
		return err
	}
	progress("  Breakwater took %s; now directly", duration(ours.Median()))
	direct, group, err := b.changeDirect(ctx)
	if err != nil {
		return err
	}
	cached, err := fetchOnce(ctx, cache, measure.V2())
	if err != nil {
		return err
	}
	cachedBar := bar{nginxName, 0, "stale"}
	if holds(cached, group) {
		cachedBar = bar{nginxName, cached.Took.Seconds(), duration(cached.Took)}
	}
	b.report.compareBars("A current v2 after one new CRD", "shorter", atLeast("100× faster than direct", ratio(direct.Median(), ours.Median()), 100),
		bar{directName, direct.Median().Seconds(), duration(direct.Median())}, cachedBar, bar{breakwaterName, ours.Median().Seconds(), duration(ours.Median())})
	return nil
}
