// Package confine restricts the paths that a bundle, a marketplace or a skill names to its own directory.
package confine

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"spindle/internal/filecache"
)

// Root is a directory, as a path without symbolic links. The zero Root confines nothing.
// Pass it to [filecache.Reads] as well, since a link can change after [Root.Resolve].
type Root string

// NewRoot returns the Root of an existing directory.
func NewRoot(dir string) (Root, error) {
	resolved, err := filepath.EvalSymlinks(dir)
	return Root(resolved), err
}

// Resolve returns path with its symbolic links resolved, or an error if the result
// is outside the root. A relative path starts at the root. The path need not exist.
func (r Root) Resolve(path string) (string, error) {
	dir := cmp.Or(string(r), "/")
	absolute := filepath.Clean(path)
	if !filepath.IsAbs(path) {
		absolute = filepath.Join(dir, path)
	}
	resolved, err := resolveExistingPrefix(absolute)
	if err != nil {
		return "", err
	}
	relative, err := filepath.Rel(dir, resolved)
	if err != nil || !filepath.IsLocal(relative) {
		return "", fmt.Errorf("`%s` resolves outside the directory %s", path, dir)
	}
	return resolved, nil
}

func resolveExistingPrefix(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if !filecache.Missing(err) {
		return resolved, err
	}
	parent, err := resolveExistingPrefix(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}

// ResolveAsset resolves the path of an image. It returns nil if path is empty or outside the root.
func (r Root) ResolveAsset(path string) *string {
	resolved, err := r.Resolve(path)
	if path == "" || err != nil {
		return nil
	}
	return &resolved
}

// ReadLink returns the final target of the symbolic link at a relative path, relative to
// the link's directory. A dangling link, or a target outside the root, is an error.
func (r Root) ReadLink(name string) (string, error) {
	link := filepath.Join(string(r), name)
	if _, err := os.Stat(link); err != nil {
		return "", fmt.Errorf("the link `%s` has no target: %w", name, err)
	}
	target, err := r.Resolve(name)
	if err != nil {
		return "", fmt.Errorf("the link %w", err)
	}
	return filepath.Rel(filepath.Dir(link), target)
}
