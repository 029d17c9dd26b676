package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// placeholderMode identifies a placeholder directory, also after a crash. A mount needs a mount point, so a protected path
// that does not exist gets a placeholder while commands run. It is an empty directory, which git does not list. For .git,
// see [placeholderDir.createGitPlaceholder].
const placeholderMode = unix.S_IFDIR | unix.S_ISVTX | 0o700

// danglingTarget is the target of the placeholder for a missing file whose readers fail on a directory.
const danglingTarget = "/proc/spindle-sandbox-placeholder"

// placeholderDir is a directory with placeholders. Each command that depends on them, in any process, holds a shared flock
// on the directory, and the last command to release it removes them.
type placeholderDir struct {
	path     string
	dir      int
	names    []string
	indexDir string
}

type placeholderSet []*placeholderDir

// acquirePlaceholders creates a placeholder for each protected path that a command could otherwise create. It adds a rule to
// l for the staging directory of each .git symlink.
func acquirePlaceholders(l *Layout) (placeholderSet, error) {
	var set placeholderSet
	isAtOrAboveRule := map[string]bool{}
	for path, access := range l.Rules {
		for ; access != Write && path != "/"; path = filepath.Dir(path) {
			isAtOrAboveRule[path] = true
		}
	}
	for _, path := range l.listPaths() {
		if !isAtOrAboveRule[path] || l.Access(filepath.Dir(path)) != Write {
			continue
		}
		if err := set.acquire(l, path); err != nil && !isUncreatable(path, err) {
			set.release()
			return nil, newUnavailableError("cannot protect %s: %v", path, err)
		}
	}
	return set, nil
}

func isUncreatable(path string, err error) bool {
	if errors.Is(err, unix.EACCES) { // the directory's owner could change its mode
		var stat unix.Stat_t
		return unix.Stat(filepath.Dir(path), &stat) == nil && int(stat.Uid) != os.Geteuid()
	}
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EROFS)
}

func (s *placeholderSet) acquire(l *Layout, path string) error {
	if placeholder, err := isPlaceholder(unix.AT_FDCWD, path); !placeholder && !errors.Is(err, unix.ENOENT) {
		return err
	}
	p, err := s.lockDir(filepath.Dir(path), getIndexDir(l.home))
	if err != nil {
		return err
	}
	name := filepath.Base(path)
	p.names = append(p.names, name)
	addIndexEntry(p.indexDir, path)
	if name == gitName {
		return p.createGitPlaceholder(l)
	}
	if l.missingFiles[path] {
		return ignoreExist(unix.Symlinkat(danglingTarget, p.dir, name))
	}
	return p.createDir(name)
}

func (p *placeholderDir) createDir(name string) error {
	return ignoreExist(unix.Mkdirat(p.dir, name, placeholderMode&^unix.S_IFDIR))
}

func ignoreExist(err error) error {
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

func (s *placeholderSet) lockDir(path, indexDir string) (*placeholderDir, error) {
	for _, p := range *s {
		if p.path == path {
			return p, nil
		}
	}
	dir, err := openNoFollow(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	p := &placeholderDir{path: path, dir: dir, indexDir: indexDir}
	*s = append(*s, p)
	// Another program may hold an exclusive lock on the directory indefinitely.
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(time.Millisecond) {
		if err := unix.Flock(dir, unix.LOCK_SH|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) || time.Now().After(deadline) {
			return p, err
		}
	}
}

// release unlocks the directories, and removes the placeholders that no other command depends on. The next command retries a
// failed removal.
func (s placeholderSet) release() {
	for i := len(s) - 1; i >= 0; i-- {
		p := s[i]
		if unix.Flock(p.dir, unix.LOCK_EX|unix.LOCK_NB) == nil {
			for _, name := range p.names {
				p.remove(name)
				_ = os.Remove(getIndexEntry(p.indexDir, filepath.Join(p.path, name)))
			}
		}
		_ = unix.Flock(p.dir, unix.LOCK_UN) // a child that is being forked shares the descriptor
		closeFD(p.dir)
	}
}

func (p *placeholderDir) remove(name string) {
	if placeholder, _ := isPlaceholder(p.dir, name); !placeholder {
		return
	}
	switch err := unix.Unlinkat(p.dir, name, unix.AT_REMOVEDIR); {
	case errors.Is(err, unix.ENOTDIR):
		p.removeLink(name)
	case errors.Is(err, unix.ENOTEMPTY): // a program outside the sandbox has added entries, so it becomes an ordinary directory
		if dir, err := openNoFollow(filepath.Join(p.path, name), unix.O_RDONLY|unix.O_DIRECTORY); err == nil {
			_ = unix.Fchmod(dir, 0o755)
			closeFD(dir)
		}
	}
}

func isPlaceholder(dir int, name string) (bool, error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return false, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		return stat.Mode&^unix.S_ISGID == placeholderMode, nil
	}
	target := readLinkAt(dir, name)
	return target == danglingTarget || parseGitTarget(target) != "", nil
}
