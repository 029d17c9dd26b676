package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// devices are the only device files that a command gets. The host's /dev also exposes raw disks.
var devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}

const (
	writableAttributes = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnlyAttributes = writableAttributes | unix.MOUNT_ATTR_RDONLY
	deviceAttributes   = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_RDONLY
)

// mount is a detached mount tree and its target path.
type mount struct {
	path       string
	tree       int
	isDir      bool
	isEmptyDir bool // an empty tmpfs
}

// mounter uses descriptors rather than paths, since another command may concurrently replace a directory with a symlink. The
// descriptors stay open until the helper exits.
type mounter struct {
	layout *Layout
	mounts []mount
}

// buildMounts moves this thread into a new mount namespace that enforces layout.
func buildMounts(layout *Layout, terminal string) (*mountMonitor, error) {
	if layout.Rules["/"] == Deny {
		return nil, errors.New("a policy that denies all of / is not supported")
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return nil, fmt.Errorf("cannot create a mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, fmt.Errorf("cannot make the mounts private: %w", err)
	}
	m := &mounter{layout: layout}
	if err := m.addAll(terminal); err != nil {
		return nil, err
	}
	if !layout.Escalated {
		if err := setAttributes(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, getMountAttributes(layout.Rules["/"])); err != nil {
			return nil, fmt.Errorf("cannot make / read-only: %w", err)
		}
	}
	if err := m.attachAll(); err != nil {
		return nil, err
	}
	return newMountMonitor(layout, m.mounts)
}

// addAll clones each tree before any mount is attached, while the paths still resolve as they do outside.
func (m *mounter) addAll(terminal string) error {
	// The new /proc shows no outside process, whose /proc/PID/root would bypass the mounts. It is read-only, or root could
	// write /proc/sys.
	err := m.addFileSystem("/proc", "proc", readOnlyAttributes)
	if !m.layout.Escalated {
		err = errors.Join(err, m.addDevices(terminal))
	}
	for _, path := range m.layout.listPaths() {
		if hasOwnMount(m.layout, path) {
			err = errors.Join(err, m.addForRule(path))
		}
	}
	return err
}

func (m *mounter) addDevices(terminal string) error {
	err := errors.Join(
		m.addEmptyDir("/dev"),
		m.addFileSystem("/dev/pts", "devpts", unix.MOUNT_ATTR_NOSUID, "ptmxmode", "0666"),
		m.addFileSystem("/dev/shm", "tmpfs", writableAttributes),
	)
	for _, path := range devices {
		err = errors.Join(err, m.addClone(path, path, deviceAttributes))
	}
	if terminal != "" {
		err = errors.Join(err, m.addClone(terminal, "/dev/console", deviceAttributes))
	}
	return err
}

// hasOwnMount reports whether the rule for path is enforced by a mount at path.
func hasOwnMount(layout *Layout, path string) bool {
	if path == "/" || path == "/dev" || isWithin(path, "/proc") || slices.Contains(devices, path) {
		return false
	}
	return layout.Rules[path] != Deny || layout.Access(filepath.Dir(path)) != Deny
}

func (m *mounter) addForRule(path string) error {
	access := m.layout.Rules[path]
	if access == Deny {
		return m.addMask(path)
	}
	return m.addClone(cmp.Or(m.layout.MountSources[path], path), path, getMountAttributes(access))
}

// isPinnedDir reports whether the mount at path only prevents its renaming.
func isPinnedDir(layout *Layout, path string) bool {
	return layout.Rules[path] == Write && layout.Access(filepath.Dir(path)) == Write && !layout.isShadowed(path)
}

// attachAll attaches the pinned directories first, so that the mount of their writable root covers them. A covered mount
// point still cannot be renamed, and files move across it without EXDEV.
func (m *mounter) attachAll() error {
	for _, isPinned := range []bool{true, false} {
		for _, mount := range m.mounts {
			if isPinnedDir(m.layout, mount.path) != isPinned {
				continue
			}
			if err := m.attach(mount); err != nil {
				return fmt.Errorf("cannot mount %s: %w", mount.path, err)
			}
		}
	}
	return m.sealEmptyDirs()
}

func getMountAttributes(access Access) uint64 {
	if access == Write {
		return writableAttributes
	}
	return readOnlyAttributes
}

func (m *mounter) addClone(from, to string, attributes uint64) error {
	source, err := openNoFollow(from, unix.O_PATH)
	if isMissing(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot open %s: %w", from, err)
	}
	defer closeFD(source)
	tree, err := unix.OpenTree(source, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		err = setAttributes(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attributes)
	}
	if err != nil {
		return fmt.Errorf("cannot clone the mount of %s: %w", from, err)
	}
	m.mounts = append(m.mounts, mount{path: to, tree: tree, isDir: getFileType(source) == unix.S_IFDIR})
	return nil
}

// addMask covers a directory with an empty one, and a file with its redacted copy or with a device that cannot be opened.
func (m *mounter) addMask(path string) error {
	switch info, err := os.Lstat(path); {
	case isMissing(err):
		return nil
	case errors.Is(err, unix.EACCES) && m.layout.Access(filepath.Dir(path)) != Write: // the command cannot access it either
		return nil
	case err != nil:
		return err
	case info.IsDir():
		return m.addEmptyDir(path)
	}
	if source := m.layout.Replacements[path]; source != "" {
		mountCount := len(m.mounts)
		// The source is unreachable from inside the finished sandbox, as when a mount is restored.
		if err := m.addClone(source, path, readOnlyAttributes); err != nil || len(m.mounts) > mountCount {
			return err
		}
	}
	return m.addClone(os.DevNull, path, readOnlyAttributes)
}

func (m *mounter) addEmptyDir(path string) error {
	err := m.addFileSystem(path, "tmpfs", writableAttributes, "mode", "0755")
	if err == nil {
		m.mounts[len(m.mounts)-1].isEmptyDir = true
	}
	return err
}

// addFileSystem creates a new file system of type kind. options alternates names and values.
func (m *mounter) addFileSystem(path, kind string, attributes int, options ...string) error {
	context, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return fmt.Errorf("cannot create a file system for %s: %w", path, err)
	}
	defer closeFD(context)
	for option := range slices.Chunk(options, 2) {
		err = errors.Join(err, unix.FsconfigSetString(context, option[0], option[1]))
	}
	tree := -1
	err = errors.Join(err, unix.FsconfigCreate(context))
	if err == nil {
		tree, err = unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, attributes)
	}
	if err != nil {
		return fmt.Errorf("cannot create a file system for %s: %w", path, err)
	}
	m.mounts = append(m.mounts, mount{path: path, tree: tree, isDir: true})
	return nil
}

func (m *mounter) attach(mount mount) error {
	target, err := openNoFollow(mount.path, unix.O_PATH)
	if errors.Is(err, unix.ENOENT) && m.layout.Access(filepath.Dir(mount.path)) == Deny {
		err = createMountPoint(mount)
		if err == nil {
			target, err = openNoFollow(mount.path, unix.O_PATH)
		}
	}
	if err != nil {
		return err
	}
	defer closeFD(target)
	return unix.MoveMount(mount.tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// createMountPoint creates the target of mount in an empty tmpfs, which no other process can access.
func createMountPoint(mount mount) error {
	if mount.isDir {
		return os.MkdirAll(mount.path, 0o755)
	}
	return errors.Join(os.MkdirAll(filepath.Dir(mount.path), 0o755), unix.Mknod(mount.path, unix.S_IFREG|0o644, 0))
}

// sealEmptyDirs creates the symlinks in each empty tmpfs, and makes it read-only.
func (m *mounter) sealEmptyDirs() (err error) {
	for _, mount := range m.mounts {
		if !mount.isEmptyDir {
			continue
		}
		for name, target := range getEmptyDirLinks(mount.path) {
			err = errors.Join(err, unix.Symlinkat(target, mount.tree, name))
		}
		if isGitStagingName(filepath.Base(mount.path)) {
			err = errors.Join(err, unix.Mkdirat(mount.tree, gitName, 0o755))
		}
		err = errors.Join(err, setAttributes(mount.tree, "", unix.AT_EMPTY_PATH, readOnlyAttributes))
	}
	return err
}

// getEmptyDirLinks returns the names and targets of the symlinks to create in the empty tmpfs at path.
func getEmptyDirLinks(path string) map[string]string {
	if path == "/dev" {
		return map[string]string{
			"fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2", "ptmx": "pts/ptmx",
		}
	}
	return nil
}

func setAttributes(dir int, path string, flags uint, attributes uint64) error {
	return unix.MountSetattr(dir, path, flags, &unix.MountAttr{Attr_set: attributes})
}

// openNoFollow fails on a symlink in path. With O_PATH, it opens a symlink in the last component itself.
func openNoFollow(path string, flags uint64) (int, error) {
	return unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{
		Flags: flags | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
}

func isMissing(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)
}

func getFileType(fd int) uint32 {
	var stat unix.Stat_t
	_ = unix.Fstat(fd, &stat) // cannot fail on an open descriptor
	return stat.Mode & unix.S_IFMT
}
