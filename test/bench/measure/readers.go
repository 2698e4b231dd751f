package measure

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"
)

// A Series is the outcome of many requests.
type Series struct {
	// Latencies includes failed requests, so that a timeout cannot flatter a percentile.
	Latencies  []time.Duration
	Failed     int
	FirstError error
	Elapsed    time.Duration
}

// Add records one request.
func (s *Series) Add(took time.Duration, err error) {
	s.Latencies = append(s.Latencies, took)
	if err != nil {
		s.Failed++
		s.FirstError = cmp.Or(s.FirstError, err)
	}
}

// Merge adds a series that ran before or after this one.
func (s *Series) Merge(other Series) {
	s.Latencies = append(s.Latencies, other.Latencies...)
	s.Failed += other.Failed
	s.FirstError = cmp.Or(s.FirstError, other.FirstError)
	s.Elapsed += other.Elapsed
}

// PerSecond is the rate of successful requests.
func (s Series) PerSecond() float64 {
	return float64(len(s.Latencies)-s.Failed) / s.Elapsed.Seconds()
}

// Percentile is the nearest-rank percentile p, from 0 to 100, or zero for an empty series.
func (s Series) Percentile(p float64) time.Duration {
	if len(s.Latencies) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(s.Latencies))
	rank := int(math.Ceil(p * float64(len(sorted)) / 100))
	return sorted[max(rank, 1)-1]
}

// Median is the 50th percentile.
func (s Series) Median() time.Duration { return s.Percentile(50) }

// Readers are clients that each repeat one request.
type Readers struct {
	Target  Target
	Request Request
	Clients int
	Pause   time.Duration // After each reply.
}

// Until reads until stop is closed. Requests in flight then run to their end, and count.
func (r Readers) Until(ctx context.Context, stop <-chan struct{}) Series {
	start := time.Now()
	each := make([]Series, r.Clients)
	var wg sync.WaitGroup
	for i := range each {
		wg.Go(func() { each[i] = r.read(ctx, stop) })
	}
	wg.Wait()
	all := Series{Elapsed: time.Since(start)}
	for _, series := range each {
		all.Merge(series)
	}
	return all
}

// For reads for the given time.
func (r Readers) For(ctx context.Context, d time.Duration) Series {
	window, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	return r.Until(ctx, window.Done())
}

func (r Readers) read(ctx context.Context, stop <-chan struct{}) Series {
	client := r.Target.NewClient()
	defer client.Close()
	var series Series
	for {
		requestCtx, cancel := context.WithTimeout(ctx, ClientTimeout)
		took, err := client.Time(requestCtx, r.Request)
		cancel()
		series.Add(took, err)
		pause := r.Pause
		if err != nil {
			// A server that refuses at once must not be spun on.
			pause = max(pause, 100*time.Millisecond)
		}
		time.Sleep(pause)
		select {
		case <-stop:
			return series
		case <-ctx.Done():
			return series
		default:
		}
	}
}
