// Package manifest reads rendered Kubernetes manifests as people save them:
// YAML streams, JSON and Lists, in UTF-8 or UTF-16, with any line ending. An
// error names the file and line, and never quotes a value, which may be secret.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxFileBytes is over five times the manifests of 839 heavy CRDs.
const maxFileBytes = 256 << 20

// Set is the objects of some files.
type Set struct {
	objects []object
	// Ignored names the documents that have neither apiVersion nor kind, such as
	// the lines that Helm prints when it pulls a chart.
	Ignored []string
}

// Read reads files, folders at any depth, and stdin for the path "-".
func Read(stdin io.Reader, paths ...string) (*Set, error) {
	set := &Set{}
	for _, path := range paths {
		if err := set.readPath(stdin, path); err != nil {
			return nil, err
		}
	}
	// A failed render leaves an empty file, which must not pass for a clean one.
	if len(set.objects) == 0 {
		return nil, fmt.Errorf("no Kubernetes objects in %s", strings.Join(paths, ", "))
	}
	return set, nil
}

// Len is the number of objects.
func (s *Set) Len() int { return len(s.objects) }

func (s *Set) readPath(stdin io.Reader, path string) error {
	if path == "-" {
		return s.readStream("stdin", stdin)
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return s.readFile(path)
	}
	if _, err := os.Stat(filepath.Join(path, "Chart.yaml")); err == nil {
		return fmt.Errorf("%s is a Helm chart; render it first with helm template", path)
	}
	return s.readFolder(path, map[string]bool{})
}

// readFolder follows symbolic links, and reads each folder once however many lead to it.
func (s *Set) readFolder(folder string, visited map[string]bool) error {
	target, err := filepath.Abs(folder)
	if err == nil {
		target, err = filepath.EvalSymlinks(target)
	}
	if err != nil || visited[target] {
		return err
	}
	visited[target] = true
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		path := filepath.Join(folder, entry.Name())
		if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
			err = s.readFolder(path, visited)
		} else if slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) {
			err = s.readFile(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Set) readFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return s.readStream(path, file)
}

func (s *Set) readStream(name string, in io.Reader) error {
	raw, err := io.ReadAll(io.LimitReader(in, maxFileBytes+1))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if len(raw) > maxFileBytes {
		return fmt.Errorf("%s is larger than %d MiB; split it", name, maxFileBytes>>20)
	}
	documents, err := split(raw)
	for i := 0; err == nil && i < len(documents); i++ {
		err = s.add(name, documents[i], typeMeta{})
	}
	if located := (lineError{}); errors.As(err, &located) {
		return fmt.Errorf("%s:%d: %s", name, located.line, located.problem)
	}
	return err
}

// lineError is a problem at a line of the file that is being read.
type lineError struct {
	line    int
	problem string
}

func (e lineError) Error() string { return fmt.Sprintf("line %d: %s", e.line, e.problem) }
