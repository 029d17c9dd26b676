package sqlite

import (
	"errors"
	"os"
	"path/filepath"
)

// Sync performs the fsync that synchronous=FULL would add to a commit. Opening the WAL is safe, because SQLite holds no
// POSIX lock on it that closing the file would release.
func (d *dialect) Sync() error {
	if d.Temporary {
		return nil
	}
	paths := []string{d.walPath}
	if !d.directorySynced {
		paths = append(paths, filepath.Dir(d.walPath))
	}
	for _, path := range paths {
		if err := syncFile(path); err != nil {
			return d.newFailedError(err)
		}
	}
	d.directorySynced = true
	return nil
}

func syncFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
