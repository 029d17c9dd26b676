package fileio

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// TemporaryPrefix is the name prefix of a file that is still being written.
const TemporaryPrefix = ".spindle-tmp-"

// ErrNotRegular is the cause when the path is a FIFO, a socket or a device.
var ErrNotRegular = errors.New("not a regular file")

// WriteAtomic replaces the content of a file. A concurrent reader, and the disk after a crash, has the old or the new
// content in full. An existing file keeps its mode and [Metadata]; a new file gets perm, less the umask. WriteAtomic
// follows symbolic links and does not create parent directories.
//
// A file that a rename cannot replace, such as one with other hard links, is overwritten in place, which is not atomic.
// Use [Journal.Write] to make that case atomic too.
func WriteAtomic(path string, data []byte, perm fs.FileMode) error {
	return writeFile(nil, path, bytes.NewReader(data), perm, false)
}

// Write is like [WriteAtomic], but an in-place overwrite is rolled back after a crash. path must be absolute.
func (j *Journal) Write(path string, data []byte, perm fs.FileMode) error {
	return writeFile(j, path, bytes.NewReader(data), perm, false)
}

// WritePrivate is like [WriteAtomic], but sets the mode to 0600 even if the file exists.
func WritePrivate(path string, data []byte) error {
	return writeFile(nil, path, bytes.NewReader(data), 0o600, true)
}

// WriteFrom is like [Journal.Write], but reads from content and sets the mode to exactly perm.
func (j *Journal) WriteFrom(path string, content io.ReadSeeker, perm fs.FileMode) error {
	return writeFile(j, path, content, perm, true)
}

// CreateAtomic creates a file with mode 0600. If path exists, the error is [fs.ErrExist].
func CreateAtomic(path string, data []byte) error {
	temporaryPath, _, err := writeTemporary(path, bytes.NewReader(data), 0o600, true, nil)
	if err != nil {
		return newWriteError(path, err)
	}
	defer os.Remove(temporaryPath)
	err = os.Link(temporaryPath, path)
	if err != nil && !errors.Is(err, fs.ErrExist) { // some file systems have no hard links
		var placeholder *os.File
		placeholder, err = os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			err = errors.Join(placeholder.Close(), os.Rename(temporaryPath, path))
		}
	}
	return newWriteError(path, err)
}

// IsTemporary reports whether path is a file that this package is still writing.
func IsTemporary(path string) bool { return strings.HasPrefix(filepath.Base(path), TemporaryPrefix) }

func writeFile(journal *Journal, path string, content io.ReadSeeker, perm fs.FileMode, forcePerm bool) error {
	target, oldInfo, err := resolveWriteTarget(path)
	if err != nil {
		return newWriteError(path, err)
	}
	if oldInfo != nil && !forcePerm {
		perm, forcePerm = oldInfo.Mode().Perm(), true
	}
	if journal != nil && oldInfo != nil && oldInfo.Sys().(*syscall.Stat_t).Nlink > 1 {
		return newWriteError(path, journal.writeInPlace(target, content, perm, oldInfo))
	}
	temporaryPath, canReplace, err := writeTemporary(target, content, perm, forcePerm, oldInfo)
	switch {
	case err != nil:
	case canReplace:
		err = os.Rename(temporaryPath, target)
		if err != nil {
			_ = os.Remove(temporaryPath)
		}
	default:
		defer os.Remove(temporaryPath) // a complete copy of the new content stays on disk during the overwrite
		return newWriteError(path, journal.writeInPlace(target, content, perm, oldInfo))
	}
	// A rename cannot replace a file that is a mount point, or whose directory is read-only.
	if oldInfo != nil && (errors.Is(err, syscall.EBUSY) || errors.Is(err, syscall.EROFS) || errors.Is(err, fs.ErrPermission)) {
		err = journal.writeInPlace(target, content, perm, oldInfo)
	}
	return newWriteError(path, err)
}

// resolveWriteTarget follows symbolic links in the last component of path, including dangling ones. It returns the
// final path and, if a file exists there, its info. That file must be regular and writable.
func resolveWriteTarget(path string) (string, fs.FileInfo, error) {
	for range maxSymlinks {
		info, err := os.Lstat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return path, nil, nil
		case err != nil:
			return "", nil, err
		case info.Mode().IsRegular():
			return path, info, unix.Access(path, unix.W_OK) // a rename would not check this permission
		case info.IsDir():
			return "", nil, syscall.EISDIR
		case info.Mode()&fs.ModeSymlink == 0:
			return "", nil, ErrNotRegular
		}
		link, err := os.Readlink(path)
		if err != nil {
			return "", nil, err
		}
		if !filepath.IsAbs(link) {
			link = joinSiblingPath(path, link)
		}
		path = link
	}
	return "", nil, syscall.ELOOP
}

// joinSiblingPath joins name to the directory of path. It does not clean the result, because that would misinterpret
// ".." after a symbolic link to a directory.
func joinSiblingPath(path, name string) string {
	dir, _ := filepath.Split(path)
	return dir + name
}

// writeTemporary writes a temporary file in the directory of target. canReplace reports whether it has all the metadata
// of the old file.
func writeTemporary(
	target string, content io.Reader, perm fs.FileMode, forcePerm bool, oldInfo fs.FileInfo,
) (path string, canReplace bool, err error) {
	initialPerm := perm
	if oldInfo != nil {
		initialPerm = 0o600 // until it has the old file's group and ACL
	}
	file, err := os.OpenFile(joinSiblingPath(target, TemporaryPrefix+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, initialPerm)
	if err != nil {
		return "", false, err
	}
	canReplace = oldInfo == nil || copyMetadata(file, target, oldInfo)
	if canReplace && forcePerm {
		_ = file.Chmod(perm) // some file systems have no modes
	}
	_, err = io.Copy(file, content)
	err = errors.Join(err, file.Sync(), file.Close())
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return file.Name(), canReplace, err
}

// copyMetadata copies the metadata of target to file, and reports whether file can replace it without loss.
func copyMetadata(file *os.File, target string, oldInfo fs.FileInfo) bool {
	source, err := os.OpenFile(target, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer source.Close()
	metadata := ReadMetadata(source, oldInfo)
	return !metadata.Linked && metadata.ApplyTo(file)
}

// newWriteError returns an error that names the caller's path instead of the temporary path, or nil if err is nil.
func newWriteError(path string, err error) error {
	if err == nil {
		return nil
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return &fs.PathError{Op: "write", Path: path, Err: err}
}
