package sqlite

import "golang.org/x/sys/unix"

// mayBeRemote reports whether dir exists on a writable file system that is not local.
func mayBeRemote(dir string) bool {
	var system unix.Statfs_t
	return unix.Statfs(dir, &system) == nil && system.Flags&(unix.MNT_LOCAL|unix.MNT_RDONLY) == 0
}

// hasLocalLocks assumes that locks do not reach other machines, because statfs does not report the lock options.
func hasLocalLocks(string) bool { return true }
