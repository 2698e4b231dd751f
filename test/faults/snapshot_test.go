package faults

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

var kills = flag.Int("kills", 3, "How often to kill the front in mid-write in the snapshot test.")

func TestSnapshot(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := harness.NewCluster(t, harness.ClusterOptions{})
	account, err := cluster.BreakwaterAccount(ctx)
	harness.Must(t, err)
	b := withFront(t, cluster, harness.BreakwaterOptions{Cold: true, Upstream: cluster.Config(account)})
	harness.Must(t, b.cluster.InstallCRDs(ctx, crdgen.Simple("example.com", "Widget"), crdgen.Simple("example.com", "Gadget"), crdgen.Simple("example.com", "Doomed")))
	path := filepath.Join(b.front.CacheDir, "snapshot")
	tag := func(t *testing.T) string { return get(t, b.through, "/openapi/v2").Header.Get("Etag") }
	stopAndStart := func(t *testing.T, meanwhile func()) (newLog string) {
		harness.Must(t, b.front.Stop(ctx))
		meanwhile()
		before := len(b.front.Log())
		harness.Must(t, b.front.Start(ctx))
		tag(t)
		return b.front.Log()[before:]
	}

	t.Run("a restart builds nothing", func(t *testing.T) {
		before := tag(t)
		stopAndStart(t, func() {})
		if builds := b.metric(t, "breakwater_fragment_build_seconds"); builds != 0 || tag(t) != before {
			t.Errorf("it built %v fragments, and the ETag went from %s to %s", builds, before, tag(t))
		}
	})
	t.Run("a restart builds what changed meanwhile", func(t *testing.T) {
		stopAndStart(t, func() {
			b.addField(t, "added")
			b.deleteCRD(t, crdResource("doomeds"))
			harness.Must(t, b.cluster.EditCRD(ctx, "gadgets.example.com", func(crd *harness.CRD) { crd.Annotations = map[string]string{"only": "metadata"} }))
		})
		body := string(get(t, b.through, "/openapi/v2").Body)
		if builds := b.metric(t, "breakwater_fragment_build_seconds"); builds != 1 || !strings.Contains(body, `"field-added"`) || strings.Contains(body, "Doomed") {
			t.Errorf("it built %v fragments; has the field: %t; has the deleted CRD: %t", builds, strings.Contains(body, `"field-added"`), strings.Contains(body, "Doomed"))
		}
	})
	t.Run("it holds no credentials", func(t *testing.T) {
		// The front writes this snapshot when it has held both its own token and a caller's.
		harness.Must(t, b.cluster.InstallCRDs(ctx, crdgen.Simple("example.com", "Canary")))
		awaitBody(t, b.through, "/openapi/v2", "Canary")
		stopAndStart(t, func() {
			if harness.FindCredentials([]string{"canarys.example.com"}, path) == nil {
				t.Error("the search cannot find a CRD's name in the snapshot, so it would not find a token")
			}
			if err := harness.FindCredentials([]string{account.Token, b.through.BearerToken}, b.front.CacheDir, b.front.LogPath); err != nil {
				t.Error(err)
			}
		})
	})

	// Package cache tests each kind of damage. One of each path through the front is enough here.
	for name, c := range map[string]struct {
		spoil func() error
		log   string
	}{
		"a snapshot of another cluster": {log: "another cluster", spoil: func() error {
			saved, err := cache.LoadSnapshot(path)
			saved.Identity = "elsewhere"
			return errors.Join(err, saved.Save(path))
		}},
		"a cut snapshot": {log: "cut short", spoil: func() error { return os.Truncate(path, 4096) }},
	} {
		t.Run(name+" costs a log line and a rebuild", func(t *testing.T) {
			before := tag(t)
			log := stopAndStart(t, func() { harness.Must(t, c.spoil()) })
			if !strings.Contains(log, c.log) || b.metric(t, "breakwater_fragment_build_seconds") == 0 || tag(t) != before {
				t.Errorf("the ETag went from %s to %s, and the log is:\n%s", before, tag(t), log)
			}
		})
	}

	t.Run("a kill in mid-write leaves the snapshot before it", func(t *testing.T) {
		harness.Eventually(t, "a whole snapshot in place of the damaged one", func() error {
			_, err := cache.LoadSnapshot(path)
			return err
		})
		for try, midWrite := 0, 0; midWrite < *kills; try++ {
			if try == 20**kills {
				t.Fatalf("only %d of %d kills came in mid-write", midWrite, try)
			}
			if b.killWhileSaving(t, func() { b.addField(t, fmt.Sprint(try)) }) {
				midWrite++
			}
			if _, err := cache.LoadSnapshot(path); err != nil {
				t.Fatalf("kill %d left a bad snapshot: %v", try, err)
			}
			harness.Must(t, b.front.Start(ctx))
			if !strings.Contains(string(get(t, b.through, "/openapi/v2").Body), fmt.Sprintf(`"field-%d"`, try)) {
				t.Fatalf("after kill %d the schema is old", try)
			}
		}
	})

	t.Run("a disk that takes no snapshot costs a log line", func(t *testing.T) {
		before := tag(t)
		// Even root cannot put a file in place of a folder.
		stopAndStart(t, func() {
			harness.Must(t, errors.Join(os.Remove(path), os.MkdirAll(filepath.Join(path, "occupied"), 0o700)))
		})
		harness.Eventually(t, "the log line", func() error {
			if !strings.Contains(b.front.Log(), "Cannot save the snapshot") {
				return errors.New("it is missing")
			}
			return nil
		})
		if after := tag(t); after != before {
			t.Errorf("a cold build gave the ETag %s, and the snapshot gave %s", after, before)
		}
	})
}

// killWhileSaving makes a change, and kills the front as soon as it creates the snapshot's temporary
// file. It reports whether that file is still there, which proves that the write had not ended.
func (b *bed) killWhileSaving(t *testing.T, change func()) bool {
	watcher, err := fsnotify.NewWatcher()
	harness.Must(t, err)
	defer watcher.Close()
	harness.Must(t, watcher.Add(b.front.CacheDir))
	change()
	var reader sync.WaitGroup
	defer reader.Wait()
	reader.Go(func() {
		// The read brings the change in. The kill may cut it short.
		_, _ = harness.Get(t.Context(), b.through, "/openapi/v2")
	})
	for timeout := time.After(harness.Patience); ; {
		select {
		case event := <-watcher.Events:
			if event.Has(fsnotify.Create) && strings.HasPrefix(filepath.Base(event.Name), ".snapshot") && !strings.Contains(event.Name, ".findings") {
				b.front.Kill()
				_, err := os.Stat(event.Name)
				return err == nil
			}
		case <-timeout:
			t.Fatal("the front wrote no temporary file")
		}
	}
}

func crdResource(plural string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: plural}
}

func (b *bed) addField(t *testing.T, suffix string) {
	harness.Must(t, b.cluster.EditCRD(t.Context(), "widgets.example.com", func(crd *harness.CRD) {
		crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["field-"+suffix] = apiextensionsv1.JSONSchemaProps{Type: "string"}
	}))
}
