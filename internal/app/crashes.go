package app

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/upstream"
)

const (
	// A death belongs to a crash loop if the next start comes this soon after the process began to serve.
	// The kubelet waits up to five minutes before it starts a container again.
	crashLoopWindow = 10 * time.Minute
	// The time of only forwarding doubles from the first to the longest, with each further death.
	firstCrashPause, longestCrashPause = 5 * time.Minute, time.Hour
)

// run is the content of the file "running" in the cache folder. A clean stop deletes the file, so a
// start that finds one follows a death. In a pod the folder outlives the container.
type run struct {
	// Deaths counts those in a row before this run.
	Deaths     int       `json:"deaths"`
	ServesFrom time.Time `json:"servesFrom"`
}

// next returns the run that starts now, after r has died.
func (r run) next(now time.Time) run {
	next := run{Deaths: 1, ServesFrom: now}
	if now.Sub(r.ServesFrom) < crashLoopWindow && r.Deaths > 0 {
		next.Deaths = r.Deaths + 1
		next.ServesFrom = now.Add(min(firstCrashPause<<min(next.Deaths-2, 10), longestCrashPause))
	}
	return next
}

// noteStart records this run, and returns a pause if the last ones died. An input that exhausts the memory
// would otherwise end every run, and the clients would have no way to any cluster. Call stopped at a clean stop.
func noteStart(ctx context.Context, dir string) (pause upstream.Pause, stopped func()) {
	log, path := klog.FromContext(ctx), filepath.Join(dir, "running")
	// If another process uses the folder, the file is that one's, and it has not died.
	lock := flock.New(path + ".lock")
	_ = os.MkdirAll(dir, 0o700) // The snapshot reports a folder that cannot be written.
	if locked, _ := lock.TryLock(); !locked {
		return pause, func() {}
	}
	var last run
	current := run{ServesFrom: time.Now()}
	if saved, err := os.ReadFile(path); err == nil && json.Unmarshal(saved, &last) == nil {
		current = last.next(time.Now())
	}
	if current.Deaths > 1 {
		pause = upstream.Pause{Until: current.ServesFrom, Cause: fmt.Errorf("it has died %d times in a row, and only forwards until %s; see the earlier container's log, and whether it ran out of memory",
			current.Deaths, current.ServesFrom.UTC().Format(time.RFC3339))}
		log.Error(pause.Cause, "Breakwater is in a crash loop, so it serves no documents for now. A clean restart ends this at once")
	}
	encoded, _ := json.Marshal(current) // A number and a time always encode.
	if err := cache.WriteFile(path, 0o600, encoded); err != nil {
		log.Error(err, "Cannot record this start, so a crash loop would go unnoticed: make --cache-dir writable")
	}
	return pause, sync.OnceFunc(func() { os.Remove(path); lock.Close() })
}
