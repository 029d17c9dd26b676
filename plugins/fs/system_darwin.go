package fs

import (
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"spindle/sdk/protocol"
)

const traverseFlag = unix.O_RDONLY

func readMetadata(path string, followLinks bool) (protocol.FsGetMetadataResponse, error) {
	read := unix.Lstat
	if followLinks {
		read = unix.Stat
	}
	var stat unix.Stat_t
	if err := read(path, &stat); err != nil {
		return protocol.FsGetMetadataResponse{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return newMetadata(stat.Mode, stat.Size, time.Unix(stat.Btim.Unix()), time.Unix(stat.Mtim.Unix())), nil
}
