package fleet

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"

	"k8s.io/klog/v2"
)

const dirNameBytes = 16

// dirOf gives each source a folder of its own, so that none can plant a snapshot for another.
func (f *Fleet) dirOf(k key) string {
	name := k.address.target + k.address.prefix
	if k.source != "" {
		name += "\x00" + k.source + "\x00" + k.context
	}
	sum := sha256.Sum256([]byte(name))
	return filepath.Join(f.dir, hex.EncodeToString(sum[:dirNameBytes]))
}

// adoptDirs deletes the folders of clusters that went while Breakwater was not running.
func (f *Fleet) adoptDirs(sources []*spec) {
	known := map[string]bool{}
	for _, s := range sources {
		known[f.dirOf(s.key())] = true
		// Version 0.1 named a folder by the address alone, and filled it by the oldest source's route.
		_ = os.Rename(f.dirOf(key{address: s.address}), f.dirOf(s.key()))
	}
	entries, _ := os.ReadDir(f.dir) // There is none before the first snapshot.
	for _, entry := range entries {
		// The user may keep other things there, such as the kubeconfigs.
		sum, err := hex.DecodeString(entry.Name())
		if dir := filepath.Join(f.dir, entry.Name()); err == nil && len(sum) == dirNameBytes && entry.IsDir() && !known[dir] {
			f.deleteDir(dir)
		}
	}
}

func (f *Fleet) deleteDir(dir string) {
	if err := os.RemoveAll(dir); err != nil {
		klog.FromContext(f.ctx).Error(err, "Cannot delete the snapshot of a cluster that is gone")
	}
}
