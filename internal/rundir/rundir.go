// Package rundir creates the host's private runtime directory.
package rundir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

const (
	// A host locks lockName in its directory less than lockGracePeriod after creating the file.
	lockName        = "host.lock"
	lockGracePeriod = time.Minute

	cleanupDelay = time.Second // moves the cleanup off the startup path
)

// maxBasePathBytes ensures that socket paths below the base stay within the limit of 103 bytes.
const maxBasePathBytes = 32

// Dir is a host's runtime directory.
type Dir struct {
	Path string

	mu    sync.Mutex
	ports []uint16
}

// Create creates a directory that only the user can access. All of the user's hosts share its parent, so that a
// sandbox can hide them all.
func Create() (*Dir, error) {
	var errs []error
	for _, parent := range listParents() {
		dir, err := createLockedDir(parent)
		if err == nil {
			return &Dir{Path: dir}, nil
		}
		errs = append(errs, err)
	}
	return nil, fmt.Errorf("cannot create a private runtime directory: %w", errors.Join(errs...))
}

// Restore recreates the directory if it has been removed, for example by a /tmp cleaner.
func (d *Dir) Restore() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := createPrivateDir(filepath.Dir(d.Path)) // another user may have created that path since
	if err == nil && !hasLock(d.Path) {
		err = errors.Join(createPrivateDir(d.Path), lockForProcess(d.Path), d.writePorts())
	}
	if err != nil {
		return fmt.Errorf("cannot restore the runtime directory: %w", err)
	}
	return nil
}

// listParents returns the candidate parent directories in order of preference.
func listParents() (parents []string) {
	bases := []string{os.Getenv("SPINDLE_RUNTIME_DIR"), "/tmp", os.Getenv("XDG_RUNTIME_DIR"), os.Getenv("TMPDIR"), "/var/tmp", "/dev/shm"}
	for _, base := range bases {
		if filepath.IsAbs(base) && len(base) <= maxBasePathBytes {
			parents = append(parents, filepath.Join(base, fmt.Sprintf("spindle-%d", os.Getuid())))
		}
	}
	return parents
}

func createLockedDir(parent string) (string, error) {
	if err := createPrivateDir(parent); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, "")
	if err != nil {
		return "", err
	}
	time.AfterFunc(cleanupDelay, func() { removeStaleDirs(parent) })
	return dir, lockForProcess(dir)
}

func createPrivateDir(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return checkPrivateDir(dir)
}

func checkPrivateDir(dir string) error {
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() || info.Mode().Perm() != 0o700 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() {
		return fmt.Errorf("%s must be a directory with mode 0700 that uid %d owns", dir, os.Getuid())
	}
	return nil
}

func hasLock(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, lockName))
	return err == nil
}

// lockForProcess protects dir from removeStaleDirs, and from systemd-tmpfiles, which skips a locked directory.
func lockForProcess(dir string) error {
	return errors.Join(holdLock(filepath.Join(dir, lockName), syscall.O_CREAT, syscall.LOCK_EX), holdLock(dir, 0, syscall.LOCK_SH))
}

// holdLock uses a raw descriptor, which no finalizer closes, so the lock is held until the process exits.
func holdLock(path string, openFlags, lockType int) error {
	fd, err := syscall.Open(path, openFlags|syscall.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	return syscall.Flock(fd, lockType)
}

// removeStaleDirs removes the directories of hosts that exited without cleanup.
func removeStaleDirs(parent string) {
	locks, _ := fs.Glob(os.DirFS(parent), "*/"+lockName) // the pattern is valid
	for _, name := range locks {
		path := filepath.Join(parent, name)
		if info, err := os.Stat(path); err != nil || time.Since(info.ModTime()) < lockGracePeriod {
			continue
		}
		lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
		acquired, _ := lock.TryLock()
		if acquired {
			_ = errors.Join(os.RemoveAll(filepath.Dir(path)), lock.Close()) // the next host retries
		}
	}
}
