package cache

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func encoded(s Snapshot) []byte { return bytes.Join(s.encode(), nil) }

func TestDamagedSnapshotsAreRefused(t *testing.T) {
	whole := encoded(Snapshot{Identity: "cluster", Data: []byte("data")})
	if got, err := decodeSnapshot(whole); err != nil || got.Identity != "cluster" || string(got.Data) != "data" {
		t.Fatalf("got %+v, %v", got, err)
	}
	for i := range whole {
		flipped := bytes.Clone(whole)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{whole[:i], flipped} {
			if _, err := decodeSnapshot(damaged); err == nil {
				t.Errorf("damage at byte %d went unnoticed", i)
			}
		}
	}
	whole[len(snapshotMagic)+3]++
	if _, err := decodeSnapshot(whole); err == nil || !strings.Contains(err.Error(), "format version 2") {
		t.Errorf("a newer snapshot gave: %v", err)
	}
	if _, err := LoadSnapshot(filepath.Join(t.TempDir(), "missing")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing snapshot gave: %v", err)
	}
}

func TestAHugeFileIsRefusedUnread(t *testing.T) {
	path := filepath.Join(t.TempDir(), "snapshot")
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 1500e6)); err != nil {
		t.Fatal(err)
	}
	if _, err := LoadSnapshot(path); err == nil || !strings.Contains(err.Error(), "the limit is") {
		t.Errorf("loading gave: %v", err)
	}
	if err := (Snapshot{Data: make([]byte, maxSnapshotSize)}).Save(path); err == nil || !strings.Contains(err.Error(), "the limit is") {
		t.Errorf("saving what could not be loaded gave: %v", err)
	}
}

// The child does nothing but save, so nearly every kill lands inside a save.
func TestKillsLeaveAWholeSnapshot(t *testing.T) {
	const setting, size = "SNAPSHOT_TO_SAVE", 256 << 10
	if path := os.Getenv(setting); path != "" {
		for i := range 10000 {
			if err := (Snapshot{Identity: string(rune('a' + i%26)), Data: bytes.Repeat([]byte{byte('a' + i%26)}, size)}).Save(path); err != nil {
				t.Fatal(err)
			}
			fmt.Println("saved")
		}
		return
	}

	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	path := filepath.Join(dir, "snapshot")
	for kill := range 100 {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), setting+"="+path)
		output, err := child.StdoutPipe()
		if err := errors.Join(err, child.Start()); err != nil {
			t.Fatal(err)
		}
		if line, _ := bufio.NewReader(output).ReadString('\n'); line != "saved\n" {
			t.Fatalf("the child said %q", line)
		}
		time.Sleep(time.Duration(random.Int64N(int64(5 * time.Millisecond))))
		_, _ = child.Process.Kill(), child.Wait()
		if got, err := LoadSnapshot(path); err != nil || string(got.Data) != strings.Repeat(got.Identity, size) {
			t.Fatalf("kill %d left a bad snapshot: %v", kill, err)
		}
	}

	partial, _ := filepath.Glob(filepath.Join(dir, ".snapshot*"))
	if len(partial) == 0 {
		t.Fatal("no kill landed inside a save")
	}
	for _, name := range partial {
		if err := os.Chtimes(name, time.Time{}, time.Now().Add(-time.Hour)); err != nil {
			t.Fatal(err)
		}
	}
	if err := (Snapshot{}).Save(path); err != nil {
		t.Fatal(err)
	}
	if left, _ := os.ReadDir(dir); len(left) != 1 {
		t.Errorf("%d files are left, want only the snapshot", len(left))
	}
}

func FuzzDecodeSnapshot(f *testing.F) {
	f.Add(encoded(Snapshot{Identity: "cluster", Data: []byte("data")}))
	f.Fuzz(func(t *testing.T, content []byte) {
		if s, err := decodeSnapshot(content); err == nil && !bytes.Equal(encoded(s), content) {
			t.Errorf("%q was read as %+v", content, s)
		}
	})
}
