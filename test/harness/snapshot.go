package harness

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"breakwater.dev/breakwater/cache"
)

// lendSnapshot gives a front the built-in APIs' schemas, as if it had run on this cluster before. Building them takes
// five times the CPU of the rest of a start.
func lendSnapshot(ctx context.Context, binary string, cluster *Cluster, cacheDir string) error {
	snapshot, err := builtInSnapshot(ctx, binary)
	if err != nil {
		return fmt.Errorf("making the shared snapshot: %w", err)
	}
	system, err := cluster.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return err
	}
	snapshot.Identity = string(system.UID)
	return snapshot.Save(filepath.Join(cacheDir, "snapshot"))
}

// builtInSnapshot returns what binary saves of a new control plane. All test processes share it, until the binary changes.
func builtInSnapshot(ctx context.Context, binary string) (snapshot cache.Snapshot, err error) {
	root, rootErr := Root()
	info, statErr := os.Stat(binary)
	if err := errors.Join(rootErr, statErr); err != nil {
		return snapshot, err
	}
	path, maker := filepath.Join(root, "bin", "test", fmt.Sprintf("snapshot-%.4x", sha256.Sum256([]byte(binary)))), info.ModTime().String()
	err = withLock(ctx, path+".lock", func() (err error) {
		if snapshot, err = cache.LoadSnapshot(path); err == nil && snapshot.Identity == maker {
			return nil
		}
		if snapshot, err = takeSnapshot(ctx); err != nil {
			return err
		}
		snapshot.Identity = maker
		return snapshot.Save(path)
	})
	return snapshot, err
}

func takeSnapshot(ctx context.Context) (cache.Snapshot, error) {
	cluster, err := StartCluster(ctx, ClusterOptions{})
	if err != nil {
		return cache.Snapshot{}, err
	}
	defer cluster.Close()
	front, err := StartBreakwater(ctx, cluster, BreakwaterOptions{Cold: true})
	if err != nil {
		return cache.Snapshot{}, err
	}
	stopErr := front.Stop(ctx)
	snapshot, err := cache.LoadSnapshot(filepath.Join(front.CacheDir, "snapshot"))
	return snapshot, errors.Join(stopErr, err, front.Close())
}
