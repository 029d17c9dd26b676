package transport

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"spindle/internal/subprocess"
)

// stdioCapacityBytes is the default limit on an unprivileged user's pipe size.
const stdioCapacityBytes = 1 << 20

// NewPollable returns stdin or stdout as a non-blocking file in Go's poller, with a larger kernel buffer, which
// avoids a thread handoff for each message. It is only an optimization: if a step fails, it returns stream
// unchanged.
func NewPollable(stream *os.File, mode int) io.ReadWriter {
	info, err := stream.Stat()
	if err != nil {
		return stream
	}
	fd := stream.Fd()
	stderrInfo, _ := os.Stderr.Stat()
	switch {
	case info.Mode().Type() == fs.ModeNamedPipe:
		_, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, stdioCapacityBytes)
		// Reopen the pipe, so that it stays blocking for other processes that share it.
		duplicate, err := os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", fd), mode|unix.O_NONBLOCK, 0)
		if err == nil {
			return newPolledFile(duplicate)
		}
	case info.Mode().Type() == fs.ModeSocket && !os.SameFile(info, stderrInfo): // Node.js gives its child processes sockets
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, stdioCapacityBytes)
		duplicate, err := subprocess.DuplicateDescriptor(stream)
		if err == nil {
			_ = unix.SetNonblock(duplicate, true)
			return newPolledFile(os.NewFile(uintptr(duplicate), stream.Name()))
		}
	}
	return stream
}

// polledFile is a non-blocking file that waits in Go's poller.
type polledFile struct{ conn syscall.RawConn }

func newPolledFile(file *os.File) polledFile {
	conn, _ := file.SyscallConn() // it fails only on a nil file
	return polledFile{conn}
}

func (p polledFile) Read(buffer []byte) (n int, err error) {
	waitErr := p.conn.Read(func(fd uintptr) bool {
		n, err = subprocess.ReadDescriptor(int(fd), buffer)
		return !errors.Is(err, unix.EAGAIN)
	})
	return n, cmp.Or(waitErr, err)
}

func (p polledFile) Write(data []byte) (written int, err error) {
	waitErr := p.conn.Write(func(fd uintptr) bool {
		var n int
		n, err = subprocess.WriteDescriptor(int(fd), data[written:])
		written += n
		return !errors.Is(err, unix.EAGAIN)
	})
	return written, cmp.Or(waitErr, err)
}
