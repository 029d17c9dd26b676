package toolcache

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"spindle/plugins/exec/sandbox"
)

// mirrorMode is how a file of the user's cache enters the private one. A hard link would let a command change the original.
type mirrorMode int

const (
	linkFiles mirrorMode = iota // for files that the tool never modifies
	copyFiles
)

// mirrorTree adds the files below userDir/tree that the private cache name lacks. A file that cannot be added is
// skipped, and the tool reports its package as missing. An [os.Root] confines each side, since a command can create symlinks.
func (c Command) mirrorTree(userDir, name, tree string, mode mirrorMode) {
	sourceDir, err := sandbox.ResolvePath(filepath.Join(userDir, tree))
	if err != nil {
		return
	}
	source, err := os.OpenRoot(sourceDir)
	if err != nil {
		return
	}
	defer source.Close()
	target, err := c.openPrivateDir(filepath.Join(name, tree))
	if err != nil {
		return
	}
	defer target.Close()
	_ = fs.WalkDir(source.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		sourcePath := filepath.Join(sourceDir, path)
		switch {
		case err != nil || c.Layout.Access(sourcePath) == sandbox.Deny:
		case entry.IsDir():
			_ = target.Mkdir(path, 0o700)
		case entry.Type().IsRegular() && mode == linkFiles:
			_ = target.Symlink(sourcePath, path)
		case entry.Type().IsRegular():
			_ = copyMissingFile(source, target, path)
		}
		return nil
	})
}

func copyMissingFile(source, target *os.Root, path string) error {
	output, err := target.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	input, err := source.Open(path)
	if err == nil {
		defer input.Close()
		_, err = io.Copy(output, input)
	}
	if err := errors.Join(err, output.Close()); err != nil {
		return errors.Join(err, target.Remove(path))
	}
	return nil
}

// linkEntries links those entries of userDir that exist into the private cache name.
func (c Command) linkEntries(userDir, name string, entries ...string) {
	target, err := c.openPrivateDir(name)
	if err != nil {
		return
	}
	defer target.Close()
	for _, entry := range entries {
		if _, err := os.Lstat(filepath.Join(userDir, entry)); err == nil {
			_ = target.Symlink(filepath.Join(userDir, entry), entry) // it exists from the second command on
		}
	}
}

func (c Command) openPrivateDir(name string) (*os.Root, error) {
	root, err := os.OpenRoot(c.dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if err := root.MkdirAll(name, 0o700); err != nil {
		return nil, err
	}
	return root.OpenRoot(name)
}
