package layers

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"spindle/internal/fileio"
)

// readCache reads the file system and records a check for each result. Values derived from the results remain valid while
// every check passes.
type readCache struct {
	checks []func() bool

	// pending maps a path to content that is about to be written, which read returns instead of the file's.
	pending map[string][]byte
}

func (c *readCache) isCurrent() bool {
	for _, check := range c.checks {
		if !check() {
			return false
		}
	}
	return true
}

// queryAndTrack returns query(path) and records a check that the result is unchanged.
func queryAndTrack[T comparable](c *readCache, query func(string) T, path string) T {
	result := query(path)
	c.checks = append(c.checks, func() bool { return query(path) == result })
	return result
}

type fileKind int

const (
	kindMissing fileKind = iota
	kindDirectory
	kindFile
)

func (c *readCache) stat(path string) fileKind {
	return queryAndTrack(c, func(path string) fileKind {
		info, err := os.Stat(path)
		if err != nil {
			return kindMissing
		}
		if info.IsDir() {
			return kindDirectory
		}
		return kindFile
	}, path)
}

// hasEntries reports whether path is a non-empty directory. The sandbox creates empty placeholder directories while a command
// runs.
func (c *readCache) hasEntries(path string) bool {
	return queryAndTrack(c, func(path string) bool {
		dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
		if err != nil {
			return errors.Is(err, fs.ErrPermission) // its files may still be readable
		}
		defer dir.Close()
		_, err = dir.Readdirnames(1)
		return !errors.Is(err, io.EOF)
	}, path)
}

// resolveLinks returns path with its symbolic links resolved, or path itself if that fails.
func (c *readCache) resolveLinks(path string) string {
	return queryAndTrack(c, func(path string) string {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			return resolved
		}
		return path
	}, path)
}

// read returns up to limit bytes of the file at path, or nil if it does not exist.
func (c *readCache) read(path string, limit int64) ([]byte, error) {
	if data, ok := c.pending[path]; ok {
		return data, nil
	}
	return c.readWith(fileio.OpenRegular, path, limit)
}

// readResolved is read for a path returned by resolveLinks. It fails if the path has since been replaced by a link.
func (c *readCache) readResolved(path string, limit int64) ([]byte, error) {
	return c.readWith(openWithoutLink, path, limit)
}

type opener func(path string) (*os.File, fs.FileInfo, error)

func openWithoutLink(path string) (*os.File, fs.FileInfo, error) {
	file, info, err := fileio.OpenRegular(path)
	if err != nil {
		return nil, nil, err
	}
	if entry, err := os.Lstat(path); err != nil || !os.SameFile(entry, info) {
		return nil, nil, errors.Join(errors.New("the file was replaced while it was read"), file.Close())
	}
	return file, info, nil
}

func (c *readCache) readWith(open opener, path string, limit int64) ([]byte, error) {
	data, err := readPrefix(open, path, limit)
	c.checks = append(c.checks, func() bool {
		current, currentErr := readPrefix(open, path, limit)
		return (err == nil) == (currentErr == nil) && (data == nil) == (current == nil) && bytes.Equal(data, current)
	})
	return data, err
}

// readPrefix reads at most limit bytes, and at most the size that stat reports. A repository can link to a file in /proc,
// which may contain secrets and has size 0.
func readPrefix(open opener, path string, limit int64) ([]byte, error) {
	file, info, err := open(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	data := make([]byte, min(info.Size(), limit))
	_, err = io.ReadFull(file, data)
	return data, err
}
