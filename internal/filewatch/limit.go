package filewatch

import (
	"errors"
	"runtime"
	"syscall"
)

// LimitError reports that an inotify limit is reached. It does not wrap the errno, whose text describes another failure.
type LimitError struct{ message string }

func (e LimitError) Error() string { return e.message }

// classifyError converts the errors of inotify_init(2) and inotify_add_watch(2) that mean a limit.
func classifyError(err error) error {
	switch {
	case runtime.GOOS != "linux":
	case errors.Is(err, syscall.ENOSPC):
		return LimitError{"the user's limit of inotify watches is reached: raise the sysctl fs.inotify.max_user_watches"}
	case errors.Is(err, syscall.EMFILE):
		return LimitError{"the limit of inotify instances or open files is reached: " +
			"raise the sysctl fs.inotify.max_user_instances, or `ulimit -n`"}
	}
	return err
}
