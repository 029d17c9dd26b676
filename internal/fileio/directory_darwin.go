package fileio

import "golang.org/x/sys/unix"

const searchOnlyFlag = unix.O_RDONLY
