package monitor

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"time"

	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/diagnose"
)

const (
	// restoreFor is how long after a start a finding takes its age from the file. Some
	// faults show only once an agent has met them again.
	restoreFor = 15 * time.Minute
	// maxFirstSeenBytes holds tens of thousands of findings.
	maxFirstSeenBytes = 4 << 20
)

// firstSeen knows when each finding was first seen, and keeps that in a file:
// a JSON object from the finding's name to the time.
type firstSeen struct {
	path    string
	started time.Time
	// restored holds the entries of the file whose findings have not come back yet.
	current, restored, saved map[string]time.Time
	failing                  bool
}

func loadFirstSeen(log klog.Logger, path string) *firstSeen {
	f := &firstSeen{path: path, started: time.Now()}
	if path == "" {
		return f
	}
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		err = json.NewDecoder(io.LimitReader(file, maxFirstSeenBytes)).Decode(&f.restored)
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		log.Error(err, "Cannot read when findings were first seen, so their ages start again", "path", path)
	}
	f.saved = maps.Clone(f.restored)
	return f
}

// update returns the time for each finding and each rule's gap. The caller must not change the map.
func (f *firstSeen) update(log klog.Logger, report diagnose.Report) map[string]time.Time {
	now := time.Now()
	if now.Sub(f.started) > restoreFor {
		f.restored = nil
	}
	next, toSave := map[string]time.Time{}, map[string]time.Time{}
	earliest := func(name string, began time.Time) time.Time {
		first := now
		for _, seen := range []time.Time{f.current[name], f.restored[name], began} {
			if !seen.IsZero() && seen.Before(first) {
				first = seen
			}
		}
		return first
	}
	for _, finding := range report.Findings {
		next[finding.Name] = earliest(finding.Name, finding.Began)
		delete(f.restored, finding.Name)
	}
	maps.Copy(toSave, f.restored)
	maps.Copy(toSave, next)
	// Every start has gaps, so theirs are not worth a write.
	for _, check := range report.Checks {
		if len(check.Gaps) > 0 {
			next[gapName(check)] = earliest(gapName(check), time.Time{})
		}
	}
	f.current = next
	if f.path != "" && !maps.EqualFunc(toSave, f.saved, time.Time.Equal) {
		f.save(log, toSave)
	}
	return next
}

// save tries once for each change, and logs only the first of a run of failures.
func (f *firstSeen) save(log klog.Logger, times map[string]time.Time) {
	encoded, err := json.Marshal(times)
	if err == nil {
		err = cache.WriteFile(f.path, 0o600, encoded)
	}
	if err != nil && !f.failing {
		log.Error(err, "Cannot save when findings were first seen, so a restart will reset their ages", "path", f.path)
	}
	f.saved, f.failing = times, err != nil
}
