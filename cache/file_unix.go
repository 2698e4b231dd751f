//go:build unix

package cache

import (
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
)

// WriteFile replaces the file at path with the parts, atomically. It makes the folder if need be.
func WriteFile(path string, mode os.FileMode, parts ...[]byte) error {
	dir := filepath.Dir(path)
	// The folder is open to those who may read the file.
	if err := os.MkdirAll(dir, mode|mode&0o444>>2); err != nil {
		return err
	}
	// A temporary file that is a minute old belongs to a process that died while writing.
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if temporary, _ := filepath.Match("."+filepath.Base(path)+"[0-9]*", entry.Name()); temporary {
			if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Minute {
				_ = os.Remove(filepath.Join(dir, entry.Name())) // This only frees space.
			}
		}
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // The next write removes what is left.
	for _, part := range parts {
		if _, err := file.Write(part); err != nil {
			return err
		}
	}
	return file.CloseAtomicallyReplace()
}
