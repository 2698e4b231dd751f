package exec

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/discovery"
)

// stampPatience is about what a stamp can save. The API server locks its v3 index while it builds a group.
const stampPatience = 250 * time.Millisecond

// snapshotStamp tells "exec", without reading the snapshot, that it has no schema to build and no dead API to
// remember. It is kept in a file beside the snapshot.
type snapshotStamp struct {
	snapshotPath string
	// sources names this program, and the cluster's APIs and schemas. It is empty if they are not known, or an API is down.
	sources string
}

func takeStamp(ctx context.Context, api *cluster.Cluster, snapshotPath string) snapshotStamp {
	ctx, cancel := context.WithTimeout(ctx, stampPatience)
	defer cancel()
	stamp := snapshotStamp{snapshotPath: snapshotPath}
	// /apis marks an API that is down, and the index has a hash of each API's schema. Every user may read both.
	key, _ := discovery.ViewKeys()
	apis, apisErr := api.Fetch(ctx, cluster.Request{Path: key.Path, Accept: key.Accept})
	index, indexErr := api.Fetch(ctx, cluster.Request{Path: "/openapi/v3", Accept: "application/json"})
	list, listErr := discovery.NewDocument(key, apis.ContentType, apis.Tag, apis.Body)
	program, programErr := os.Executable()
	if errors.Join(apisErr, indexErr, listErr, programErr) == nil && index.Status == http.StatusOK && len(list.Stale()) == 0 {
		stamp.sources = fmt.Sprintf("%x %x %s", sha256.Sum256(apis.Body), sha256.Sum256(index.Body), versionOfFile(program))
	}
	return stamp
}

// versionOfFile changes when a file is replaced or damaged. It is empty if there is no file.
func versionOfFile(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return fmt.Sprint(info.Size(), info.ModTime().Unix())
}

func (s snapshotStamp) path() string { return s.snapshotPath + ".stamp" }

func (s snapshotStamp) matchesSaved() bool {
	saved, _ := os.ReadFile(s.path())
	return len(saved) > 0 && string(saved) == s.text()
}

// text is empty unless the sources are known and there is a snapshot.
func (s snapshotStamp) text() string {
	if snapshot := versionOfFile(s.snapshotPath); snapshot != "" && s.sources != "" {
		return s.sources + " " + snapshot
	}
	return ""
}

// save may fail, which costs the next command a short wait.
func (s snapshotStamp) save() { _ = cache.WriteFile(s.path(), 0o600, []byte(s.text())) }
