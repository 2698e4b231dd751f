package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileBytes is over five times the manifests of 839 heavy CRDs.
const maxFileBytes = 256 << 20

// reader hands each object of some files to visit, and keeps none.
type reader struct {
	visit func(object) error
	Contents
}

// Contents says what some files held.
type Contents struct {
	// Objects is their number.
	Objects int
	// Notes says what was passed over or put right, such as the lines that Helm prints when it pulls a chart.
	Notes []string
}

// maxNotes keeps a file in which each object has the same slip from flooding a terminal.
const maxNotes = 20

func (r *reader) note(location, format string, args ...any) {
	if len(r.Notes) < maxNotes {
		r.Notes = append(r.Notes, location+": "+fmt.Sprintf(format, args...))
	} else if len(r.Notes) == maxNotes {
		r.Notes = append(r.Notes, location+": more notes follow from here, and are not shown")
	}
}

// walk reads files, folders at any depth, and stdin for the path "-".
func walk(stdin io.Reader, paths []string, visit func(object) error) (Contents, error) {
	r := &reader{visit: visit}
	for _, path := range paths {
		if err := r.readPath(stdin, path); err != nil {
			return Contents{}, err
		}
	}
	// A failed render leaves an empty file, which must not pass for a clean one.
	if r.Objects == 0 {
		return Contents{}, fmt.Errorf("no Kubernetes objects in %s", strings.Join(paths, ", "))
	}
	return r.Contents, nil
}

func (r *reader) readPath(stdin io.Reader, path string) error {
	if path == "-" {
		return r.readStream("stdin", stdin)
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return r.readFile(path)
	}
	if _, err := os.Stat(filepath.Join(path, "Chart.yaml")); err == nil {
		return fmt.Errorf("%s is a Helm chart; render it first with helm template", path)
	}
	return r.readFolder(path, map[string]bool{})
}

// readFolder follows symbolic links, and reads each folder once however many lead to it.
func (r *reader) readFolder(folder string, visited map[string]bool) error {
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
			err = r.readFolder(path, visited)
		} else if slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) {
			err = r.readFile(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) readFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return r.readStream(path, file)
}

func (r *reader) readStream(name string, in io.Reader) error {
	// PowerShell's ">" writes UTF-16.
	raw, err := readAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if len(raw) > maxFileBytes {
		return fmt.Errorf("%s is larger than %d MiB; split it", name, maxFileBytes>>20)
	}
	text, err := normalize(raw)
	if err == nil {
		err = eachDocument(text, func(doc document) error { return r.readDocument(name, doc) })
	}
	if located := (lineError{}); errors.As(err, &located) {
		return fmt.Errorf("%s:%d: %s", name, located.line, located.problem)
	}
	return err
}

// readAll is io.ReadAll without the copies, which would double a large file's cost.
// The system backs only the part of the buffer that is written to.
func readAll(in io.Reader) ([]byte, error) {
	const small = 16 << 20
	start, err := io.ReadAll(io.LimitReader(in, small))
	if err != nil || len(start) < small {
		return start, err
	}
	buffer := bytes.NewBuffer(append(make([]byte, 0, maxFileBytes+2*bytes.MinRead), start...))
	_, err = buffer.ReadFrom(in)
	return buffer.Bytes(), err
}

// lineError is a problem at a line of the file that is being read.
type lineError struct {
	line    int
	problem string
}

func (e lineError) Error() string { return fmt.Sprintf("line %d: %s", e.line, e.problem) }
