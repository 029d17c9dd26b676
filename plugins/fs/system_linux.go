package fs

import (
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"spindle/sdk/protocol"
)

// traverseFlag opens a directory with only search permission.
const traverseFlag = unix.O_PATH

// readMetadata uses statx, the only system call that returns the creation time.
func readMetadata(path string, followLinks bool) (protocol.FsGetMetadataResponse, error) {
	flags := unix.AT_SYMLINK_NOFOLLOW
	if followLinks {
		flags = 0
	}
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, flags, unix.STATX_TYPE|unix.STATX_SIZE|unix.STATX_MTIME|unix.STATX_BTIME, &stat); err != nil {
		return protocol.FsGetMetadataResponse{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if stat.Mask&unix.STATX_BTIME == 0 {
		stat.Btime = unix.StatxTimestamp{}
	}
	created, modified := time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)), time.Unix(stat.Mtime.Sec, int64(stat.Mtime.Nsec))
	return newMetadata(stat.Mode, int64(stat.Size), created, modified), nil
}
