package fileio

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// FileSystem has the operations of a transaction. Paths are absolute, with no symbolic link in their directory.
type FileSystem interface {
	Exists(path string) (bool, error)

	// ReadDigest returns "" if nothing exists at path.
	ReadDigest(path string) (string, error)

	CreateDirectory(path string) error

	// Backup makes the file at path available at backup. Afterwards path may be absent.
	Backup(path, backup string) error

	// Rename replaces a file within one directory.
	Rename(from, to string) error

	// Remove succeeds if nothing exists at path.
	Remove(path string) error

	// RemoveDirectory fails unless path is an empty directory.
	RemoveDirectory(path string) error
}

// NotRegularDigest is the digest of anything but a regular file or a symbolic link.
const NotRegularDigest = "not a regular file"

// ComputeDigest identifies the content of a regular file or, if mode has ModeSymlink, the target of a symbolic link.
func ComputeDigest(content string, mode fs.FileMode) string {
	digest, _ := hashContent(strings.NewReader(content)) // reading a string cannot fail
	if mode&fs.ModeSymlink != 0 {
		return "symlink:" + digest
	}
	return digest
}

func hashContent(content io.Reader) (string, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, content)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// localFileSystem never follows a symbolic link: a sandboxed command can create one at any time.
type localFileSystem struct{}

// isAbsent reports whether err means that a path does not exist, including when a file or a link has replaced its parent directory.
func isAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func ignoreAbsent(err error) error {
	if isAbsent(err) {
		return nil
	}
	return err
}

func (localFileSystem) Exists(path string) (bool, error) {
	err := InDirectory(path, func(dir int, name string) error {
		return unix.Fstatat(dir, name, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW)
	})
	return err == nil, ignoreAbsent(err)
}

func (localFileSystem) ReadDigest(path string) (digest string, err error) {
	err = InDirectory(path, func(dir int, name string) error {
		target := make([]byte, unix.PathMax)
		size, err := unix.Readlinkat(dir, name, target)
		if err == nil {
			digest = ComputeDigest(string(target[:size]), fs.ModeSymlink)
			return nil
		}
		file, err := openAt(dir, name, os.O_RDONLY)
		if errors.Is(err, ErrNotRegular) {
			digest = NotRegularDigest
			return nil
		}
		if err != nil {
			return err
		}
		defer file.Close()
		digest, err = hashContent(file)
		return err
	})
	return digest, ignoreAbsent(err)
}

// openAt opens a regular file, and fails with [ErrNotRegular] for anything else.
func openAt(dir int, name string, flags int) (*os.File, error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return nil, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, ErrNotRegular
	}
	fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (localFileSystem) CreateDirectory(path string) error {
	err := InDirectory(path, func(dir int, name string) error { return unix.Mkdirat(dir, name, 0o777) })
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// Backup uses a hard link if possible, so that readers never find path absent.
func (l localFileSystem) Backup(path, backup string) error {
	err := InDirectory(path, func(dir int, name string) error { return unix.Linkat(dir, name, dir, filepath.Base(backup), 0) })
	if err != nil { // not every file system has hard links
		return l.Rename(path, backup)
	}
	return nil
}

func (localFileSystem) Rename(from, to string) error {
	return InDirectory(from, func(dir int, name string) error { return unix.Renameat(dir, name, dir, filepath.Base(to)) })
}

func (localFileSystem) Remove(path string) error {
	return ignoreAbsent(InDirectory(path, func(dir int, name string) error { return unix.Unlinkat(dir, name, 0) }))
}

func (localFileSystem) RemoveDirectory(path string) error {
	return InDirectory(path, func(dir int, name string) error { return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) })
}
