package sandbox

import (
	"encoding/binary"
	"errors"
	"iter"
	"slices"

	"golang.org/x/sys/unix"
)

// dirMonitor reports new subdirectories and protected names. It reads inotify on demand, so that, unlike a watcher with a
// goroutine, it reports every completed change.
type dirMonitor struct {
	fd        int
	rootWatch int // the watch descriptor of the first directory added
}

// newDirMonitor returns nil if the user has no inotify instance left.
func newDirMonitor() *dirMonitor {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil
	}
	return &dirMonitor{fd: fd}
}

func (m *dirMonitor) close() { closeFD(m.fd) }

// add returns false if the user has no inotify watch left.
func (m *dirMonitor) add(dir string) bool {
	watch, err := unix.InotifyAddWatch(m.fd, dir, unix.IN_CREATE|unix.IN_MOVED_TO|unix.IN_ONLYDIR)
	if m.rootWatch == 0 {
		m.rootWatch = watch
	}
	return !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.ENOMEM)
}

// drainChanges reports whether anything relevant was created since the last call.
func (m *dirMonitor) drainChanges() (hasChanges bool) {
	var buffer [4096]byte
	for {
		length, err := unix.Read(m.fd, buffer[:])
		if err != nil {
			return hasChanges || !errors.Is(err, unix.EAGAIN)
		}
		for event := range parseInotifyEvents(buffer[:length]) {
			if slices.Contains(ProtectedNames, event.name) {
				hasChanges = hasChanges || event.watch != m.rootWatch // every command creates placeholders in the root
			} else {
				hasChanges = hasChanges || event.mask&(unix.IN_ISDIR|unix.IN_Q_OVERFLOW|unix.IN_IGNORED) != 0
			}
		}
	}
}

// inotifyEvent is a decoded struct inotify_event.
type inotifyEvent struct {
	watch int
	mask  uint32
	name  string
}

func parseInotifyEvents(data []byte) iter.Seq[inotifyEvent] {
	return func(yield func(inotifyEvent) bool) {
		for rest := data; len(rest) > 0; {
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			event := inotifyEvent{
				watch: int(int32(binary.NativeEndian.Uint32(rest))),
				mask:  binary.NativeEndian.Uint32(rest[4:]),
				name:  unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end]),
			}
			if !yield(event) {
				return
			}
			rest = rest[end:]
		}
	}
}
