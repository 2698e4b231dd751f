package measure

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/procfs"
)

// Usage is what a process has consumed so far.
type Usage struct {
	Resident     uint64 // Bytes.
	PeakResident uint64
	CPU          time.Duration
}

// UsageOf reads a process's usage from /proc.
func UsageOf(pid int) (Usage, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return Usage{}, fmt.Errorf("reading process %d (the benchmarks need Linux's /proc): %w", pid, err)
	}
	status, err := process.NewStatus()
	if err != nil {
		return Usage{}, err
	}
	stat, err := process.Stat()
	if err != nil {
		return Usage{}, err
	}
	return Usage{status.VmRSS, status.VmHWM, time.Duration(stat.CPUTime() * float64(time.Second))}, nil
}

// AwaitIdle returns once the processes together use under a fifth of a core for a second,
// so that work left over from one measurement is not charged to the next.
func AwaitIdle(ctx context.Context, pids ...int) error {
	const window = time.Second
	before, err := cpuOf(pids)
	for err == nil {
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for the servers to go idle: %w", ctx.Err())
		case <-time.After(window):
		}
		var now time.Duration
		if now, err = cpuOf(pids); err == nil && now-before < window/5 {
			return nil
		}
		before = now
	}
	return err
}

func cpuOf(pids []int) (time.Duration, error) {
	var total time.Duration
	for _, pid := range pids {
		usage, err := UsageOf(pid)
		if err != nil {
			return 0, err
		}
		total += usage.CPU
	}
	return total, nil
}
