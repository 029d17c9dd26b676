package sqlite

import (
	"errors"
	"os"
	"syscall"
)

// allocateSpace extends file to size bytes of allocated disk space, without writing them.
func allocateSpace(file *os.File, size int64) error {
	for {
		if err := syscall.Fallocate(int(file.Fd()), 0, 0, size); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
