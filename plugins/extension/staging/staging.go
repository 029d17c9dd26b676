// Package staging builds a directory in a temporary location and then atomically replaces another with it.
package staging

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Area is a hidden staging directory. At most one may be open under a parent at a time.
type Area struct{ root string }

// Open creates an empty area under parent, which must be on the file system of the directories to replace. It removes any area
// left by a crash.
func Open(parent string) (Area, error) {
	a := Area{filepath.Join(parent, ".spindle-staging")}
	if err := os.RemoveAll(a.root); err != nil {
		return a, err
	}
	return a, os.MkdirAll(a.root, 0o755)
}

// Path returns the path of name inside the area.
func (a Area) Path(name string) string { return filepath.Join(a.root, name) }

// Replace atomically moves a.Path(name) to target, so that target is never missing for a reader or after a crash. On failure,
// target is unchanged.
func (a Area) Replace(target, name string) error {
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	if _, err := os.Lstat(target); errors.Is(err, fs.ErrNotExist) {
		return os.Rename(a.Path(name), target)
	}
	if err := exchangePaths(a.Path(name), target); err == nil {
		return nil
	}
	// Some file systems, such as NFS, cannot exchange paths atomically and need two renames.
	backupPath := a.Path(".old")
	if err := os.Rename(target, backupPath); err != nil {
		return err
	}
	if err := os.Rename(a.Path(name), target); err != nil {
		return errors.Join(err, os.Rename(backupPath, target))
	}
	return nil
}

// Close removes the area.
func (a Area) Close() { _ = os.RemoveAll(a.root) } // the next Open tries again
