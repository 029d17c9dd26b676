package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// monitorDelay saves short commands the cost of a thread and an inotify instance.
	monitorDelay = 10 * time.Millisecond

	// pollInterval applies while a file is missing, and if the user's inotify limits are exhausted.
	pollInterval = 10 * time.Millisecond

	// rewriteTimeout is how long a protected file may be missing. Editors and git remove a file before they write it again.
	rewriteTimeout = 500 * time.Millisecond

	watchMask = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ONLYDIR
)

// mountMonitor restores the mounts of a running command. Linux detaches a mount
// when a process in another namespace removes or replaces its mount point, and a
// path that was missing at launch has no mount at all.
type mountMonitor struct {
	layout    *Layout
	namespace int
	mounts    []mount // at launch

	paths        []string             // each before those below it
	isDir        map[string]bool      // has a key for each path that has had a mount
	inodes       map[string]uint64    // of the pinned directories, whose mounts are covered
	missingSince map[string]time.Time // for protected files in a writable directory
	credentials  []string             // the monitored credentials that have no rule yet
	watchedDirs  map[string]bool      // the ancestors of paths and of the monitored credentials
	watchedNames map[string]bool      // the names of their components
	killReason   atomic.Pointer[string]
}

// newMountMonitor must run on the thread that has built mounts.
func newMountMonitor(layout *Layout, mounts []mount) (*mountMonitor, error) {
	namespace, err := unix.Open("/proc/thread-self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot open the mount namespace: %w", err)
	}
	return &mountMonitor{layout: layout, namespace: namespace, mounts: mounts}, nil
}

// start kills the command once a rule can no longer be enforced.
func (m *mountMonitor) start() {
	if m == nil {
		return
	}
	time.AfterFunc(monitorDelay, func() {
		m.killReason.Store(new(m.run().Error()))
		_ = unix.Kill(-1, unix.SIGKILL) // the helper is process 1 of the command's PID namespace
	})
}

// getKillReason returns "" unless the monitor has killed the command.
func (m *mountMonitor) getKillReason() string {
	if m == nil || m.killReason.Load() == nil {
		return ""
	}
	return *m.killReason.Load()
}

// run returns only with an error. It needs its own thread, since the main thread has dropped CAP_SYS_ADMIN.
func (m *mountMonitor) run() error {
	runtime.LockOSThread()
	debug.SetGCPercent(100) // the helper starts with GOGC=off
	if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(m.namespace, unix.CLONE_NEWNS)); err != nil {
		return fmt.Errorf("cannot enter the mount namespace: %w", err)
	}
	m.indexPaths()
	inotify, initErr := unix.InotifyInit1(unix.IN_CLOEXEC)
	for {
		isWatched, missingDirs := false, map[string]bool{}
		if initErr == nil {
			isWatched = m.addWatches(inotify, missingDirs)
		}
		if m.denyCreatedCredentials(missingDirs) {
			continue // a resolved path can have ancestors that are not watched yet
		}
		for _, path := range m.paths {
			if err := m.restoreMount(path); err != nil {
				return err
			}
		}
		if !isWatched || len(m.missingSince) > 0 {
			time.Sleep(pollInterval)
		} else if err := waitForEvent(inotify, m.watchedNames); err != nil {
			return fmt.Errorf("cannot watch the protected paths: %w", err)
		}
	}
}

// indexPaths selects the paths to maintain and to watch.
func (m *mountMonitor) indexPaths() {
	m.layout = new(*m.layout) // the socket supervisor reads the original concurrently
	m.layout.Rules = maps.Clone(m.layout.Rules)
	m.isDir = map[string]bool{}
	m.missingSince = map[string]time.Time{}
	m.inodes = map[string]uint64{}
	for _, mount := range m.mounts {
		m.isDir[mount.path] = mount.isDir
		var stat unix.Stat_t
		if isPinnedDir(m.layout, mount.path) && unix.Fstat(mount.tree, &stat) == nil {
			m.inodes[mount.path] = stat.Ino
		}
	}
	m.watchedDirs = map[string]bool{}
	m.watchedNames = map[string]bool{}
	for _, path := range m.layout.listPaths() {
		// Without its mount, a path has the access of its directory.
		if !hasOwnMount(m.layout, path) || m.layout.Rules[path] != Deny && m.layout.Access(filepath.Dir(path)) != Write {
			continue
		}
		m.paths = append(m.paths, path)
		m.watchPath(path)
	}
	m.credentials = splitAtNUL(m.layout.MonitoredCredentials)
	for _, path := range m.credentials {
		m.watchPath(path)
	}
}

func (m *mountMonitor) watchPath(path string) {
	for ; path != "/"; path = filepath.Dir(path) {
		m.watchedNames[filepath.Base(path)] = true
		if m.watchedDirs[filepath.Dir(path)] {
			return
		}
		m.watchedDirs[filepath.Dir(path)] = true
	}
}

// addWatches reports whether every directory that exists is watched, and adds the others to missingDirs.
func (m *mountMonitor) addWatches(inotify int, missingDirs map[string]bool) bool {
	for _, dir := range slices.Sorted(maps.Keys(m.watchedDirs)) {
		if missingDirs[filepath.Dir(dir)] {
			missingDirs[dir] = true
			continue
		}
		_, err := unix.InotifyAddWatch(inotify, dir, watchMask)
		if isMissing(err) {
			missingDirs[dir] = true
		} else if err != nil && !isUnsearchable(dir) {
			return false
		}
	}
	return true
}

// denyCreatedCredentials adds a rule for each monitored credential that now exists, and reports whether it added any.
func (m *mountMonitor) denyCreatedCredentials(missingDirs map[string]bool) bool {
	pathCount := len(m.paths)
	m.credentials = slices.DeleteFunc(m.credentials, func(path string) bool {
		if missingDirs[filepath.Dir(path)] {
			return false
		}
		if _, hasRule := m.layout.Rules[path]; hasRule {
			return true
		}
		if _, err := os.Lstat(path); err != nil {
			return false
		}
		realPath, err := ResolvePath(path)
		if err == nil && m.layout.denyByDefault(realPath) {
			m.paths = append(m.paths, realPath)
			m.watchPath(realPath)
		}
		return err == nil
	})
	return len(m.paths) > pathCount
}

func isUnsearchable(dir string) bool { return unix.Access(dir, unix.X_OK) != nil }

// waitForEvent returns after an event for one of names, or one without a name, such as an overflow.
func waitForEvent(inotify int, names map[string]bool) error {
	var buffer [4096]byte
	for {
		size, err := unix.Read(inotify, buffer[:])
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return err
		}
		for event := range parseInotifyEvents(buffer[:size]) {
			if event.name == "" || names[event.name] {
				return nil
			}
		}
	}
}

func (m *mountMonitor) restoreMount(path string) error {
	// A replacement between two steps of a mount fails it, and raises another event.
	err := m.mountIfExposed(path)
	switch {
	case err == nil:
		delete(m.missingSince, path)
		return nil
	case isMissing(err) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EACCES):
		return m.checkMissing(path)
	}
	return fmt.Errorf("cannot protect %s after a change outside the sandbox: %w", path, err)
}

func (m *mountMonitor) mountIfExposed(path string) error {
	fd, err := openNoFollow(path, unix.O_PATH)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Ino == m.inodes[path] || isMountRoot(fd, "") {
		return err
	}
	m.isDir[path] = stat.Mode&unix.S_IFMT == unix.S_IFDIR
	remounter := &mounter{layout: m.layout}
	defer func() {
		for _, mount := range remounter.mounts {
			closeFD(mount.tree)
		}
	}()
	if err := remounter.addForRule(path); err != nil {
		return err
	}
	err = remounter.attachAll()
	if errors.Is(err, unix.EINVAL) && isUnlinked(fd) { // move_mount returns EINVAL if the tree's source was replaced
		return unix.ENOENT
	}
	return err
}

func isMountRoot(dir int, path string) bool {
	var stat unix.Statx_t
	err := unix.Statx(dir, path, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE, &stat)
	return err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

func isUnlinked(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Nlink == 0
}

// checkMissing fails if the command could now create path. A new placeholder would obstruct the program that removed it.
func (m *mountMonitor) checkMissing(path string) error {
	wasDir, wasMounted := m.isDir[path]
	if !wasMounted || m.layout.Rules[path] == Write || m.layout.Access(filepath.Dir(path)) != Write {
		return nil
	}
	if _, exists := m.missingSince[path]; !exists {
		m.missingSince[path] = time.Now()
	}
	if !wasDir && filepath.Base(path) != gitName && time.Since(m.missingSince[path]) < rewriteTimeout {
		return nil
	}
	return fmt.Errorf("the protected path %s was removed outside the sandbox; run the command again", path)
}
