package upstream

import (
	"context"
	"errors"
	"os"
	"time"

	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/core"
	"breakwater.dev/breakwater/internal/delay"
)

// snapshotSpacing is the least time between saves, for each one writes the whole file.
const snapshotSpacing = 5 * time.Second

// longestSnapshotSpacing keeps one save that met a stalled disk from putting off the next.
const longestSnapshotSpacing = time.Minute

// snapshotTurns bounds the snapshots that are being encoded. Each takes megabytes, and a rollout changes a whole fleet at once.
var snapshotTurns = make(chan struct{}, 2)

// snapshot is a decoded [cache.Snapshot].
type snapshot struct {
	*core.Snapshot
	identity string
}

// loadSnapshot returns nil if there is no usable snapshot.
func loadSnapshot(ctx context.Context, path string) *snapshot {
	var decoded *core.Snapshot
	file, err := cache.LoadSnapshot(path)
	if err == nil {
		decoded, err = core.DecodeSnapshot(file.Data)
	}
	if err == nil {
		return &snapshot{Snapshot: decoded, identity: file.Identity}
	}
	if !errors.Is(err, os.ErrNotExist) {
		klog.FromContext(ctx).Error(err, "Ignoring the snapshot and rebuilding", "path", path)
	}
	return nil
}

func (u *instance) restore(ctx context.Context, saved *snapshot, identity string) bool {
	err := errors.New("it is of another cluster")
	if saved.identity == identity {
		err = u.core.Restore(saved.Snapshot)
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Ignoring the snapshot and rebuilding", "path", u.SnapshotPath)
		return false
	}
	u.savedDigest = saved.Digest()
	klog.FromContext(ctx).Info("Restored the snapshot", "path", u.SnapshotPath, "crds", len(saved.Schema.CRDs), "groups", len(saved.Schema.Groups))
	return true
}

// keepSnapshot saves after changes, and once more when ctx ends.
func (u *instance) keepSnapshot(ctx context.Context, identity string) {
	var saved core.Revision
	var failing bool
	for pause := time.Duration(0); ctx.Err() == nil; {
		delay.Sleep(ctx, max(pause, u.Pace.look/4))
		pause = 0
		current := u.core.Revision()
		if current == saved {
			continue
		}
		started := time.Now()
		err := u.saveSnapshot(current, identity)
		if err == nil {
			saved = current
		} else if !failing {
			klog.FromContext(ctx).Error(err, "Cannot save the snapshot, so the next start will rebuild: make --cache-dir writable, or free space in it", "path", u.SnapshotPath)
		}
		// A large cluster's snapshot gets about a hundredth of the time.
		failing, pause = err != nil, min(max(snapshotSpacing, 100*time.Since(started)), longestSnapshotSpacing)
	}
}

// saveSnapshot writes nothing if the file has the same sources, as it does after most restarts.
func (u *instance) saveSnapshot(revision core.Revision, identity string) error {
	current, err := u.core.Snapshot(revision, u.cluster.Address())
	if err != nil {
		return err
	}
	digest := current.Digest()
	if digest == u.savedDigest {
		return nil
	}
	snapshotTurns <- struct{}{}
	defer func() { <-snapshotTurns }()
	data, err := u.core.EncodeSnapshot(current)
	if err != nil {
		return err
	}
	if err := (cache.Snapshot{Identity: identity, Data: data}).Save(u.SnapshotPath); err != nil {
		return err
	}
	u.savedDigest = digest
	return nil
}
