package app

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestThePauseGrowsWithEachDeathInARow(t *testing.T) {
	now := time.Now()
	current := run{ServesFrom: now}
	for _, step := range []struct{ served, pause time.Duration }{
		{24 * time.Hour, 0}, {time.Hour, 0}, {time.Minute, 5 * time.Minute},
		// It tries to serve again, and dies at once.
		{time.Second, 10 * time.Minute}, {time.Second, 20 * time.Minute}, {time.Second, 40 * time.Minute}, {time.Second, time.Hour},
		{crashLoopWindow, 0},
	} {
		now = current.ServesFrom.Add(step.served)
		if current = current.next(now); current.ServesFrom.Sub(now) != step.pause {
			t.Fatalf("%+v: the pause is %v", step, current.ServesFrom.Sub(now))
		}
	}
}

func TestOnlyADeathCountsAsOne(t *testing.T) {
	const diedOnce = `{"deaths": 1, "servesFrom": "2999-01-01T00:00:00Z"}`
	for content, paused := range map[string]bool{diedOnce: true, "": false, `{"deaths": "`: false, `{"deaths": -5}`: false} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "running"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		pause, stopped := noteStart(t.Context(), dir)
		if (pause.Cause != nil) != paused {
			t.Errorf("after %q the pause is %+v", content, pause)
		}
		if beside, _ := noteStart(t.Context(), dir); beside.Cause != nil {
			t.Error("a process that is still running counts as dead")
		}
		stopped()
		if pause, stopped = noteStart(t.Context(), dir); pause.Cause != nil {
			t.Error("a clean stop counts as a death")
		}
		stopped()
	}
}
