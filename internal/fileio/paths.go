package fileio

import "path/filepath"

// MakeAbsolute returns path cleaned and, if it is relative, joined to base. It does not access the file system.
func MakeAbsolute(base, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(base, path)
}
