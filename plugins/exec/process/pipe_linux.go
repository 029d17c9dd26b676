package process

import "golang.org/x/sys/unix"

func growPipe(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, largePipeBytes)
	return err
}
