package sqlite

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// mayBeRemote reports whether dir exists on a writable file system that is not known to be local.
func mayBeRemote(dir string) bool {
	const zfsMagic = 0x2fc12fc1
	localTypes := []uint32{
		unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC,
		unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfsMagic,
	}
	var system unix.Statfs_t
	return unix.Statfs(dir, &system) == nil && system.Flags&unix.ST_RDONLY == 0 && !slices.Contains(localTypes, uint32(system.Type))
}

// hasLocalLocks reports whether dir is on a network mount whose locks do not reach other machines.
func hasLocalLocks(dir string) bool {
	var status unix.Stat_t
	mountInfo, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil || unix.Stat(dir, &status) != nil {
		return true
	}
	return isMountedWithLocalLocks(string(mountInfo), fmt.Sprintf("%d:%d", unix.Major(status.Dev), unix.Minor(status.Dev)))
}

// isMountedWithLocalLocks looks up device, as MAJOR:MINOR, in the format of proc_pid_mountinfo(5).
func isMountedWithLocalLocks(mountInfo, device string) bool {
	const deviceIndex = 2
	typesAndOptions := []string{
		"nolock", "local_lock=all", "local_lock=flock", "nobrl", "localflock", "fuse.sshfs", "fuse.rclone", "fuse.s3fs", "fuse.gcsfuse",
	}
	for line := range strings.Lines(mountInfo) {
		mount, system, _ := strings.Cut(line, " - ")
		if fields := strings.Fields(mount); len(fields) > deviceIndex && fields[deviceIndex] == device {
			words := strings.Fields(strings.ReplaceAll(system, ",", " "))
			return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(typesAndOptions, word) })
		}
	}
	return false
}
