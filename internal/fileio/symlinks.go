package fileio

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
)

// maxSymlinks is the number of symbolic links that Linux follows in one path.
const maxSymlinks = 40

// SymlinkReader is called by [WalkSymlinks] for each path component. The directory of entry contains
// no symbolic links, and isLast reports that no component follows it. The function returns the link
// target, "" if entry is not a link, or an error that stops the walk.
type SymlinkReader func(entry string, isLast bool) (target string, err error)

// WalkSymlinks resolves an absolute path one component at a time, as the kernel does, and returns
// a path without symbolic links. It accesses the file system only through readLink, which therefore
// decides whether a missing entry is an error. More than 40 links cause [syscall.ELOOP].
func WalkSymlinks(path string, readLink SymlinkReader) (string, error) {
	if !filepath.IsAbs(path) {
		return "", fmt.Errorf("%q is not an absolute path", path)
	}
	resolved, remaining, linkCount := "/", path, 0
	for {
		name, rest, hasMore := strings.Cut(remaining, "/")
		entry := filepath.Join(resolved, name)
		target, err := readLink(entry, !hasMore)
		switch {
		case err != nil:
			return "", err
		case target == "" && !hasMore:
			return entry, nil
		case target == "":
			resolved, remaining = entry, rest
			continue
		}
		linkCount++
		if linkCount > maxSymlinks {
			return "", fmt.Errorf("%s: %w", path, syscall.ELOOP)
		}
		if filepath.IsAbs(target) {
			resolved = "/"
		}
		remaining = target + remaining[len(name):]
	}
}
