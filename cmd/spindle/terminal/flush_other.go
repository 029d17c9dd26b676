//go:build !linux

package terminal

import (
	"os"

	"golang.org/x/sys/unix"
)

// discardInput discards what was typed on tty but not yet read, like tcflush(3).
func discardInput(tty *os.File) error {
	return unix.IoctlSetPointerInt(int(tty.Fd()), unix.TIOCFLUSH, unix.TCIFLUSH)
}
