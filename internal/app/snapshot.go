package app

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"time"

	kube "k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/schema"
)

// snapshotSpacing is the least time between saves, for each one writes the whole file.
const snapshotSpacing = 5 * time.Second

// snapshot is the data of a [cache.Snapshot], in encoding/gob. It holds API
// metadata only: no credentials, and no access decisions.
type snapshot struct {
	// Server lets a replica be ready before the API server can confirm the identity.
	Server    string
	Schema    schema.State
	Resources map[kube.GroupVersion][]byte

	identity string
}

// loadSnapshot returns nil if there is no usable snapshot.
func loadSnapshot(ctx context.Context, path string) *snapshot {
	saved, err := readSnapshot(path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		klog.FromContext(ctx).Error(err, "Ignoring the snapshot and rebuilding", "path", path)
	}
	return saved
}

func readSnapshot(path string) (*snapshot, error) {
	file, err := cache.LoadSnapshot(path)
	if err != nil {
		return nil, err
	}
	saved := &snapshot{identity: file.Identity}
	if err := gob.NewDecoder(bytes.NewReader(file.Data)).Decode(saved); err != nil {
		return nil, fmt.Errorf("decoding the snapshot: %w", err)
	}
	return saved, nil
}

func (u *upstream) restore(ctx context.Context, saved *snapshot, identity string) bool {
	err := errors.New("it is of another cluster")
	if saved.identity == identity {
		err = errors.Join(u.schema.Restore(saved.Schema), u.discovery.Restore(saved.Resources))
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Ignoring the snapshot and rebuilding", "path", u.snapshotPath)
		return false
	}
	klog.FromContext(ctx).Info("Restored the snapshot", "path", u.snapshotPath, "crds", len(saved.Schema.CRDs), "groups", len(saved.Schema.Groups))
	return true
}

// keepSnapshot saves after changes, and once more when ctx ends.
func (u *upstream) keepSnapshot(ctx context.Context, identity string) {
	type revision struct {
		schema string
		view   *discovery.View
	}
	var saved revision
	var failing bool
	for pause := time.Duration(0); ctx.Err() == nil; {
		select {
		case <-time.After(max(pause, 250*time.Millisecond)):
		case <-ctx.Done():
		}
		pause = 0
		current := revision{schema: u.schema.Revision(), view: u.discovery.LastView()}
		if current.schema == "" || current == saved {
			continue
		}
		started := time.Now()
		err := u.saveSnapshot(identity)
		if err == nil {
			saved = current
		} else if !failing {
			klog.FromContext(ctx).Error(err, "Cannot save the snapshot, so the next start will rebuild: make --cache-dir writable, or free space in it", "path", u.snapshotPath)
		}
		// A large cluster's snapshot gets at most a hundredth of the time.
		failing, pause = err != nil, max(snapshotSpacing, 100*time.Since(started))
	}
}

func (u *upstream) saveSnapshot(identity string) error {
	saved := snapshot{Server: u.cluster.Address()}
	var schemaErr, memoryErr error
	saved.Schema, schemaErr = u.schema.Export()
	saved.Resources, memoryErr = u.discovery.Memory()
	if err := errors.Join(schemaErr, memoryErr); err != nil {
		return err
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(&saved); err != nil {
		return err
	}
	return cache.Snapshot{Identity: identity, Data: data.Bytes()}.Save(u.snapshotPath)
}
