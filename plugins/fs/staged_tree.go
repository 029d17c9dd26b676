package fs

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"spindle/internal/fileio"
	"spindle/internal/subprocess"
	"spindle/plugins/fs/volume"
)

const (
	// The first syncBatchSize files are synced individually. If at least as many more follow, one sync of the whole file
	// system is cheaper.
	syncBatchSize = 32

	// A file system sync also flushes other processes' writes, so its timeout is about the cost of syncing each file
	// individually.
	syncTimeoutPerFile = 200 * time.Microsecond

	ownerRead, ownerAccess = 0o400, 0o700
)

// fileSystemSyncMu is held during a file system sync, which can continue after the copy that started it has timed out.
var fileSystemSyncMu sync.Mutex

var errDestinationExists = errors.New("the destination appeared during the copy")

// stagedTree is a directory copy that is built under a temporary name. It has no readers there, so its files are written
// directly.
type stagedTree struct {
	source, stagingPath string
	syncFileSystem      func(fd int) error // nil if the file system has no such call

	workers       *workerGroup
	fileCount     int
	unsyncedPaths []string
	dirs          []createdDir
}

// createdDir is a directory of a stagedTree. It has mode 0700 during the copy, since the source's mode may deny writes.
type createdDir struct {
	name string // relative to the root of the tree
	mode fs.FileMode
}

// copyToNewDirectory creates a complete and synced copy at destination, or nothing.
func copyToNewDirectory(source, destination string) error {
	t := &stagedTree{
		source: source, stagingPath: filepath.Join(filepath.Dir(destination), fileio.TemporaryPrefix+rand.Text()),
		workers: newWorkerGroup(),
	}
	if err := t.build(); err != nil {
		_ = os.RemoveAll(t.stagingPath) // the build error is more useful
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			pathErr.Path = strings.Replace(pathErr.Path, t.stagingPath, destination, 1)
		}
		return err
	}
	if err := os.Rename(t.stagingPath, destination); err != nil {
		if _, statErr := os.Lstat(destination); statErr == nil {
			err = errDestinationExists
		}
		return cmp.Or(os.RemoveAll(t.stagingPath), err)
	}
	// The final modes of these directories would have prevented the rename or the cleanup, so they are set last.
	t.dirs = slices.DeleteFunc(t.dirs, func(dir createdDir) bool { return dir.mode&ownerAccess == ownerAccess })
	return t.setModes(destination, 0)
}

func (t *stagedTree) setModes(root string, extraMode fs.FileMode) error {
	for _, dir := range slices.Backward(t.dirs) {
		if err := os.Chmod(filepath.Join(root, dir.name), dir.mode|extraMode); err != nil {
			return err
		}
	}
	return nil
}

func (t *stagedTree) build() error {
	if err := os.Mkdir(t.stagingPath, ownerAccess); err != nil {
		return err
	}
	root, err := os.Open(t.stagingPath)
	if err != nil {
		return err
	}
	defer root.Close()
	t.syncFileSystem = volume.GetSyncFunc(int(root.Fd()))
	if err := t.workers.wait(t.copyEntries("")); err != nil {
		return err
	}
	if err := t.setModes(t.stagingPath, ownerAccess); err != nil {
		return err
	}
	isSynced := t.trySyncFileSystem(root)
	if isSynced {
		return nil
	}
	return t.syncEachFile()
}

func (t *stagedTree) copyEntries(dir string) error {
	info, err := os.Stat(filepath.Join(t.source, dir))
	if err != nil {
		return err
	}
	t.dirs = append(t.dirs, createdDir{dir, info.Mode()})
	return t.workers.forEachEntry(filepath.Join(t.source, dir), func(entry fs.DirEntry) error {
		name := filepath.Join(dir, entry.Name())
		from, to := filepath.Join(t.source, name), filepath.Join(t.stagingPath, name)
		if entry.IsDir() {
			if err := os.Mkdir(to, ownerAccess); err != nil {
				return err
			}
			return t.copyEntries(name)
		}
		t.fileCount++
		isSyncDeferred := t.syncFileSystem != nil && t.fileCount > syncBatchSize && entry.Type().IsRegular()
		if isSyncDeferred {
			t.unsyncedPaths = append(t.unsyncedPaths, to)
		}
		t.workers.Go(func() error {
			return copyLeaf(from, to, entry.Type(), func(path string, content io.ReadSeeker, perm fs.FileMode) error {
				return createFile(path, content, perm, !isSyncDeferred || perm&ownerRead == 0)
			})
		})
		return nil
	})
}

func createFile(path string, content io.Reader, perm fs.FileMode, syncNow bool) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	_ = file.Chmod(perm) // some file systems do not support modes
	_, err = io.Copy(file, content)
	if err == nil && syncNow {
		err = file.Sync()
	}
	return cmp.Or(err, file.Close())
}

// trySyncFileSystem reports whether it synced the whole file system. An error is not returned, since it may concern an
// unrelated file.
func (t *stagedTree) trySyncFileSystem(root *os.File) bool {
	if len(t.unsyncedPaths) < syncBatchSize {
		return false
	}
	locked := fileSystemSyncMu.TryLock()
	if !locked {
		return false
	}
	done := make(chan error, 1)
	go func() {
		defer fileSystemSyncMu.Unlock()
		done <- subprocess.UseDescriptor(root, t.syncFileSystem)
	}()
	select {
	case err := <-done:
		return err == nil
	case <-time.After(time.Duration(len(t.unsyncedPaths)) * syncTimeoutPerFile):
		return false
	}
}

func (t *stagedTree) syncEachFile() error {
	workers := newWorkerGroup()
	for _, path := range t.unsyncedPaths {
		workers.Go(func() error {
			file, err := os.Open(path)
			if errors.Is(err, fs.ErrPermission) { // a file that its owner cannot read was synced when it was written
				return nil
			} else if err != nil {
				return err
			}
			return errors.Join(file.Sync(), file.Close())
		})
	}
	return workers.Wait()
}
