package sandbox

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// The placeholder index is a directory with a symlink to each placeholder, created before the placeholder and removed after
// it. It is only used for cleanup after a crash, so errors are ignored.

func getIndexDir(home string) string { return filepath.Join(home, "spindle", "placeholders") }

func getIndexEntry(indexDir, path string) string {
	return filepath.Join(indexDir, fmt.Sprintf("%.16x", sha256.Sum256([]byte(path))))
}

func addIndexEntry(indexDir, path string) {
	entry := getIndexEntry(indexDir, path)
	if err := os.Symlink(path, entry); errors.Is(err, fs.ErrNotExist) && os.MkdirAll(indexDir, 0o700) == nil {
		_ = os.Symlink(path, entry)
	}
}

// RemoveStalePlaceholders removes the placeholders of killed processes, unless a running command holds their lock.
func RemoveStalePlaceholders(host Host) {
	indexDir := getIndexDir(host.Home)
	entries, _ := os.ReadDir(indexDir)
	var paths []string
	for _, entry := range entries {
		if path, err := os.Readlink(filepath.Join(indexDir, entry.Name())); err == nil {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	for _, path := range slices.Backward(paths) { // deepest first, since placeholders can be nested
		var set placeholderSet
		if p, err := set.lockDir(filepath.Dir(path), indexDir); err == nil {
			p.names = []string{filepath.Base(path)}
		} else if isMissing(err) {
			_ = os.Remove(getIndexEntry(indexDir, path))
		}
		set.release()
	}
}
