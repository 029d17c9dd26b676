package sandbox

import (
	"fmt"
	"os"
	"syscall"

	"spindle/internal/fileio"
)

// maxPathBytes is Linux's PATH_MAX.
const maxPathBytes = 4096

// ResolvePath resolves the symlinks in an absolute path. The path need not exist.
func ResolvePath(path string) (string, error) {
	realPath, _, err := followLinks(path, os.Readlink)
	return realPath, err
}

// followLinks is [ResolvePath] that also returns the symlinks that it followed, even with an error.
func followLinks(path string, readLink func(string) (string, error)) (realPath string, links []string, err error) {
	realPath, err = fileio.WalkSymlinks(path, func(entry string, _ bool) (string, error) {
		if len(entry) > maxPathBytes {
			return "", fmt.Errorf("%.200s: %w", path, syscall.ENAMETOOLONG)
		}
		target, err := readLink(entry)
		if err != nil { // not a symlink, or missing
			return "", nil
		}
		links = append(links, entry)
		return target, nil
	})
	return realPath, links, err
}
