package subprocess

import (
	"io"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"spindle/internal/tuning"
)

// ReadDescriptor reads from a non-blocking descriptor. It returns [unix.EAGAIN] if no data is available, and [io.EOF] at the end.
func ReadDescriptor(fd int, buffer []byte) (int, error) {
	n, err := invokeSyscall(unix.SYS_READ, fd, buffer)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

// WriteDescriptor writes all of data to a non-blocking descriptor. It returns [unix.EAGAIN] if the descriptor's buffer fills first.
func WriteDescriptor(fd int, data []byte) (written int, err error) {
	for n := 0; written < len(data) && err == nil; written += n {
		n, err = invokeSyscall(unix.SYS_WRITE, fd, data[written:])
	}
	return written, err
}

// invokeSyscall uses RawSyscall in Spindle's own processes, because Syscall in an idle process wakes the runtime's
// sysmon thread, which adds about 10% to a small request. No goroutine is then preempted until the next Syscall
// or garbage collection, which a third-party handler could delay for too long.
func invokeSyscall(syscallNumber uintptr, fd int, data []byte) (int, error) {
	var n uintptr
	var errno syscall.Errno
	dataPointer := unsafe.Pointer(unsafe.SliceData(data))
	if tuning.AreProcsLimited() {
		n, _, errno = syscall.RawSyscall(syscallNumber, uintptr(fd), uintptr(dataPointer), uintptr(len(data)))
	} else {
		n, _, errno = syscall.Syscall(syscallNumber, uintptr(fd), uintptr(dataPointer), uintptr(len(data)))
	}
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
