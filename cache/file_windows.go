package cache

import (
	"os"
	"path/filepath"
	"slices"
)

// WriteFile replaces the file at path with the parts. Windows cannot do that atomically, so readers check what they find.
func WriteFile(path string, mode os.FileMode, parts ...[]byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, slices.Concat(parts...), mode)
}
