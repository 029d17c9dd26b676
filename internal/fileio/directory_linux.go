package fileio

import "golang.org/x/sys/unix"

// searchOnlyFlag opens a directory without needing the permission to list it.
const searchOnlyFlag = unix.O_PATH
