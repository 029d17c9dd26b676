package sandbox

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

// closeFD ignores the error, so it is only for descriptors without pending writes.
func closeFD(fd int) { _ = unix.Close(fd) }

// listNames returns at most maxCount entry names of dir, or all of them if maxCount is -1.
func listNames(dir string, maxCount int) ([]string, error) {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC
	fd, err := unix.Open(dir, flags, 0)
	for errors.Is(err, unix.EINTR) {
		fd, err = unix.Open(dir, flags, 0)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	defer closeFD(fd)
	return readNames(fd, maxCount)
}

// readNames is listNames for an open directory. It avoids the five system calls that [os.Open] spends on the poller.
func readNames(dir, maxCount int) (names []string, _ error) {
	var buffer [8192]byte
	for len(names) != maxCount {
		size, err := unix.ReadDirent(dir, buffer[:])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if size <= 0 {
			return names, err
		}
		_, _, names = unix.ParseDirent(buffer[:size], maxCount-len(names), names) // a negative count is no limit
	}
	return names, nil
}
