package sandbox

import (
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// reapKilledProcesses reaps every child of the helper, and returns how many of them SIGKILL ended.
func reapKilledProcesses() (killedCount int) {
	for {
		var status syscall.WaitStatus
		_, err := syscall.Wait4(-1, &status, unix.WALL, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return killedCount
		}
		if err == nil && status.Signaled() && status.Signal() == syscall.SIGKILL {
			killedCount++
		}
	}
}

// reportKilledJobs tells the model, on the descriptor stderr, that its background jobs did not outlive the command.
func reportKilledJobs(stderr, killedCount int) {
	const format = "\nspindle-sandbox: %d background process(es) were killed when the command exited. " +
		"To keep a server running, start it without & in a call of its own.\n"
	_, _ = unix.Write(stderr, fmt.Appendf(nil, format, killedCount)) // the reader may have closed the pipe
}
