package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newRelease has, for each platform, a binary whose content is the platform's name.
func newRelease(t *testing.T, platforms []platform) release {
	r := release{version: "v1.2.3+x", date: time.Unix(1e9, 0).UTC(), source: "../..", program: "breakwater", binaries: t.TempDir(), out: t.TempDir()}
	for _, p := range platforms {
		dir := filepath.Join(r.binaries, p.os, p.arch)
		check(t, os.MkdirAll(dir, 0o755))
		check(t, os.WriteFile(filepath.Join(dir, "breakwater"), []byte(p.os+"/"+p.arch), 0o644))
	}
	return r
}

func (r release) read(t *testing.T, name string) []byte {
	data, err := os.ReadFile(filepath.Join(r.out, name))
	check(t, err)
	return data
}

func gunzip(t *testing.T, data []byte) []byte {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	check(t, err)
	data, err = io.ReadAll(reader)
	check(t, err)
	return data
}

func untar(t *testing.T, data []byte) map[string]entry {
	entries := map[string]entry{}
	for reader := tar.NewReader(bytes.NewReader(data)); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return entries
		}
		check(t, err)
		content, err := io.ReadAll(reader)
		check(t, err)
		entries[header.Name] = entry{link: header.Linkname, mode: fs.FileMode(header.Mode), data: content}
	}
}

func TestArchives(t *testing.T) {
	platforms := []platform{{"darwin", "arm64"}, {"windows", "amd64"}}
	r, again := newRelease(t, platforms), newRelease(t, platforms)
	check(t, errors.Join(r.writeArchives(platforms), again.writeArchives(platforms)))

	const mac, windows = "breakwater_v1.2.3-x_darwin_arm64", "breakwater_v1.2.3-x_windows_amd64"
	tarball, zipped := r.read(t, mac+".tar.gz"), r.read(t, windows+".zip")
	want := fmt.Sprintf("%x  %s.tar.gz\n%x  %s.zip\n", sha256.Sum256(tarball), mac, sha256.Sum256(zipped), windows)
	if got := string(again.read(t, "checksums.txt")); got != want {
		t.Errorf("a second build has the checksums\n%swant\n%s", got, want)
	}

	files := untar(t, gunzip(t, tarball))
	if binary := files[mac+"/breakwater"]; string(binary.data) != "darwin/arm64" || binary.mode != 0o755 {
		t.Errorf("the binary is %q, mode %v", binary.data, binary.mode)
	}
	if files[mac+"/kubectl-breakwater"].link != "breakwater" || len(files[mac+"/manifests/chart/Chart.yaml"].data) == 0 {
		t.Error("the plugin's link or the chart is missing")
	}
	archive, err := zip.NewReader(bytes.NewReader(zipped), int64(len(zipped)))
	check(t, err)
	if binary, err := fs.ReadFile(archive, windows+"/breakwater.exe"); string(binary) != "windows/amd64" {
		t.Errorf("breakwater.exe is %q: %v", binary, err)
	}
}

func TestImage(t *testing.T) {
	platforms := []platform{{"linux", "amd64"}, {"linux", "arm64"}}
	r := newRelease(t, platforms)
	if err := r.writeImage("host:5000/breakwater", platforms); err == nil || !strings.Contains(err.Error(), "NAME:TAG") {
		t.Errorf("a name without a tag: %v", err)
	}
	check(t, r.writeImage("breakwater:v1", platforms))
	files := untar(t, r.read(t, "breakwater-image.tar"))
	blob := func(descriptor oci.Descriptor) []byte {
		data := files[blobPath(descriptor)].data
		if digest.FromBytes(data) != descriptor.Digest || int64(len(data)) != descriptor.Size {
			t.Fatalf("no blob matches %v", descriptor)
		}
		return data
	}

	var top, index oci.Index
	check(t, json.Unmarshal(files[oci.ImageIndexFile].data, &top))
	check(t, json.Unmarshal(blob(top.Manifests[0]), &index))
	if name := top.Manifests[0].Annotations["io.containerd.image.name"]; name != "docker.io/library/breakwater:v1" {
		t.Errorf("containerd would not find %q for a pod with the image breakwater:v1", name)
	}
	for i, p := range platforms {
		var manifest oci.Manifest
		var config oci.Image
		check(t, json.Unmarshal(blob(index.Manifests[i]), &manifest))
		check(t, json.Unmarshal(blob(manifest.Config), &config))
		layer := gunzip(t, blob(manifest.Layers[0]))
		if config.Config.User != "65532:65532" || config.Architecture != p.arch || config.RootFS.DiffIDs[0] != digest.FromBytes(layer) {
			t.Errorf("%v: the configuration is %+v", p, config)
		}
		if binary := untar(t, layer)[config.Config.Entrypoint[0][1:]]; string(binary.data) != "linux/"+p.arch {
			t.Errorf("%v: the entry point is %q", p, binary.data)
		}
	}
}
