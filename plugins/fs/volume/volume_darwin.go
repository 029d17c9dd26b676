package volume

import "golang.org/x/sys/unix"

// IsLocal reports whether fd is on APFS, which updates a directory's timestamps whenever its entries change.
func IsLocal(fd int) bool {
	var fileSystem unix.Statfs_t
	return unix.Fstatfs(fd, &fileSystem) == nil && unix.ByteSliceToString(fileSystem.Fstypename[:]) == "apfs"
}

// GetSyncFunc returns nil, since macOS has no syncfs.
func GetSyncFunc(int) func(fd int) error { return nil }
