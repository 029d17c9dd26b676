package fs

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"spindle/internal/fileio"
	"spindle/internal/tuning"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const maxConcurrentCopies = 32

func (w journaledWrites) copyPath(
	_ context.Context, _ *sdk.Call, params protocol.FsCopyParams,
) (response protocol.FsCopyResponse, err error) {
	source, destination := filepath.Clean(params.SourcePath), filepath.Clean(params.DestinationPath)
	info, err := os.Lstat(source)
	switch {
	case err != nil:
	case info.IsDir() && !params.Recursive:
		err = protocol.InvalidRequest("recursiveRequired", "fs/copy requires recursive: true when sourcePath is a directory")
	case info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0:
		err = protocol.InvalidRequest("notAFile", "fs/copy only supports regular files, directories, and symlinks")
	default:
		err = copyAll(w.getJournal(), source, destination, info)
	}
	return response, toWireError(err)
}

func copyAll(journal *fileio.Journal, source, destination string, info fs.FileInfo) error {
	if !info.IsDir() {
		return copyLeaf(source, destination, info.Mode(), journal.WriteFrom)
	}
	_, restoreProcs := tuning.RaiseProcs()
	defer restoreProcs()
	workers := newWorkerGroup()
	return workers.wait(copyDirectory(workers, journal, source, destination, info))
}

// copyLeaf copies a regular file or a symlink, and skips special files.
func copyLeaf(source, destination string, kind fs.FileMode, write func(string, io.ReadSeeker, fs.FileMode) error) error {
	switch kind.Type() {
	case fs.ModeSymlink:
		target, err := os.Readlink(source)
		if err != nil {
			return err
		}
		return os.Symlink(target, destination)
	case 0:
		file, info, err := fileio.OpenRegular(source)
		if err != nil {
			return err
		}
		defer file.Close()
		return write(destination, file, info.Mode().Perm())
	}
	return nil
}

// copyDirectory merges source into destination, which may exist. sourceRoot is the source directory of the whole request.
func copyDirectory(workers *workerGroup, journal *fileio.Journal, source, destination string, sourceRoot fs.FileInfo) error {
	// This is checked at each level, since a symlink in an existing destination may lead back into the source.
	if isWithin(destination, sourceRoot) {
		return protocol.InvalidRequest("copyIntoItself", "fs/copy cannot copy a directory to itself or one of its descendants")
	}
	if err := os.MkdirAll(filepath.Dir(destination), 0o777); err != nil {
		return err
	}
	if _, err := os.Lstat(destination); errors.Is(err, fs.ErrNotExist) {
		err := copyToNewDirectory(source, destination)
		if !errors.Is(err, errDestinationExists) {
			return err
		}
		return copyDirectory(workers, journal, source, destination, sourceRoot)
	}
	if err := createDirectories(destination); err != nil {
		return err
	}
	return workers.forEachEntry(source, func(entry fs.DirEntry) error {
		from, to := filepath.Join(source, entry.Name()), filepath.Join(destination, entry.Name())
		if entry.IsDir() {
			return copyDirectory(workers, journal, from, to, sourceRoot)
		}
		workers.Go(func() error { return copyLeaf(from, to, entry.Type(), journal.WriteFrom) })
		return nil
	})
}

// workerGroup runs file operations concurrently, so that their fsync calls can share journal commits.
type workerGroup struct {
	*errgroup.Group
	ctx context.Context
}

func newWorkerGroup() *workerGroup {
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(maxConcurrentCopies)
	return &workerGroup{group, ctx}
}

// forEachEntry calls visit for each entry of dir, until visit or a worker fails.
func (w *workerGroup) forEachEntry(dir string, visit func(fs.DirEntry) error) error {
	entries, err := os.ReadDir(dir)
	for i := 0; i < len(entries) && err == nil; i++ {
		err = w.ctx.Err()
		if err == nil {
			err = visit(entries[i])
		}
	}
	return err
}

// wait waits for the workers, and returns their first error or else walkErr.
func (w *workerGroup) wait(walkErr error) error { return cmp.Or(w.Wait(), walkErr) }

// isWithin reports whether path, which need not exist, leads to directory or below it.
func isWithin(path string, directory fs.FileInfo) bool {
	for path, _ = resolveExisting(path); ; path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, directory) {
			return true
		}
		if path == filepath.Dir(path) {
			return false
		}
	}
}

// resolveExisting resolves the symlinks in the longest existing prefix of path.
func resolveExisting(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) && path != "/" {
		resolved, err = resolveExisting(filepath.Dir(path))
		resolved = filepath.Join(resolved, filepath.Base(path))
	}
	return resolved, err
}
