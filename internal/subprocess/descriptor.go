package subprocess

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// UseDescriptor calls use with file's descriptor. Unlike [os.File.Fd], it does not switch the file to blocking mode.
func UseDescriptor(file syscall.Conn, use func(fd int) error) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = conn.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}

// DuplicateDescriptor returns a close-on-exec duplicate of file's descriptor. The caller must close it.
func DuplicateDescriptor(file syscall.Conn) (duplicate int, err error) {
	err = UseDescriptor(file, func(fd int) (err error) {
		duplicate, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		return err
	})
	return duplicate, err
}
