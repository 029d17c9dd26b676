package volume

import "golang.org/x/sys/unix"

// IsLocal reports whether fd is on a file system that is known to update a directory's timestamps whenever its entries
// change.
func IsLocal(fd int) bool {
	var fileSystem unix.Statfs_t
	if err := unix.Fstatfs(fd, &fileSystem); err != nil {
		return false
	}
	switch uint32(fileSystem.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC:
		return true
	}
	return false
}

// GetSyncFunc returns a function that syncs the whole file system of fd, or nil if that is not reliable there. The function
// reports the write errors since fd was opened.
func GetSyncFunc(fd int) func(fd int) error {
	if !IsLocal(fd) {
		return nil
	}
	return unix.Syncfs
}
