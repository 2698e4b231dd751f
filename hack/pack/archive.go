package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
)

// entry is a file, or with link set a symbolic link.
type entry struct {
	name, link string
	mode       fs.FileMode
	data       []byte
}

func (r release) writeArchives(platforms []platform) error {
	manual, err := r.manual()
	if err != nil {
		return err
	}
	var checksums []byte
	for _, p := range platforms {
		binary, err := r.binary(p)
		if err != nil {
			return err
		}
		// A "+" would have to be escaped in a download's address.
		name := fmt.Sprintf("breakwater_%s_%s_%s", strings.ReplaceAll(r.version, "+", "-"), p.os, p.arch)
		var archive []byte
		if p.os == "windows" {
			archive, err = r.zipOf(name, append(manual, entry{name: "breakwater.exe", mode: 0o755, data: binary}))
			name += ".zip"
		} else {
			archive, err = r.tarOf(name, append(manual,
				entry{name: "breakwater", mode: 0o755, data: binary},
				entry{name: "kubectl-breakwater", mode: 0o755, link: "breakwater"},
				entry{name: "kubectl_complete-breakwater", mode: 0o755, link: "breakwater"}))
			archive, name = gzipOf(archive), name+".tar.gz"
		}
		if err != nil {
			return err
		}
		if err := r.write(name, archive); err != nil {
			return err
		}
		checksums = fmt.Appendf(checksums, "%x  %s\n", sha256.Sum256(archive), name)
	}
	return r.write("checksums.txt", checksums)
}

// manual returns what a user needs beside the binary.
func (r release) manual() ([]entry, error) {
	source := os.DirFS(r.source)
	var entries []entry
	for _, root := range []string{"README.md", "CONTRIBUTING.md", "LICENSE", "docs", "manifests/chart", "manifests/plain"} {
		err := fs.WalkDir(source, root, func(name string, file fs.DirEntry, err error) error {
			if err != nil || file.IsDir() {
				return err
			}
			data, err := fs.ReadFile(source, name)
			entries = append(entries, entry{name: name, mode: 0o644, data: data})
			return err
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return entries, nil
}

func (r release) tarOf(dir string, entries []entry) ([]byte, error) {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, e := range entries {
		header := &tar.Header{Name: path.Join(dir, e.name), Mode: int64(e.mode), Size: int64(len(e.data)), ModTime: r.date}
		if e.link != "" {
			header.Typeflag, header.Linkname = tar.TypeSymlink, e.link
		}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(e.data); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}

func (r release) zipOf(dir string, entries []entry) ([]byte, error) {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for _, e := range entries {
		header := &zip.FileHeader{Name: path.Join(dir, e.name), Method: zip.Deflate, Modified: r.date}
		header.SetMode(e.mode)
		file, err := archive.CreateHeader(header)
		if err != nil {
			return nil, err
		}
		if _, err := file.Write(e.data); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}

func gzipOf(data []byte) []byte {
	var out bytes.Buffer
	compressor := gzip.NewWriter(&out)
	_, _ = compressor.Write(data) // a buffer takes every write
	_ = compressor.Close()
	return out.Bytes()
}
