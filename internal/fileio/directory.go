package fileio

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// InDirectory calls use with a descriptor of the parent directory of path, and the last element of path.
// It follows no symbolic link, so a link that was created after path was resolved is an error.
func InDirectory(path string, use func(dir int, name string) error) error {
	const flags = searchOnlyFlag | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	dir, err := unix.Open("/", flags, 0)
	for name := range strings.SplitSeq(filepath.Dir(path), "/") {
		if err == nil && name != "" {
			parent := dir
			dir, err = unix.Openat(parent, name, flags, 0)
			_ = unix.Close(parent) // nothing was written through it
		}
	}
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return use(dir, filepath.Base(path))
}
