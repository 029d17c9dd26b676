package fs

import (
	"errors"
	"io/fs"
	"syscall"

	"spindle/internal/fileio"
	"spindle/internal/filewatch"
	"spindle/sdk/protocol"
)

// toWireError converts a system error to the text that clients match, such as "No such file or directory (os error 2)". The
// path is in the error's data.
func toWireError(err error) error {
	pathError, hasPath := errors.AsType[*fs.PathError](err)
	if hasPath && errors.Is(err, fileio.ErrNotRegular) {
		return protocol.InvalidRequest("notAFile", "path `%s` is not a file", pathError.Path)
	}
	if limitError, ok := errors.AsType[filewatch.LimitError](err); ok {
		return protocol.Internal("osError", "%v", limitError)
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return err
	}
	wireErr := protocol.Internal(getErrorKind(errno), "%s", fileio.FormatOSError(errno))
	if hasPath {
		return wireErr.With("path", pathError.Path)
	}
	return wireErr
}

func getErrorKind(errno syscall.Errno) string {
	switch errno {
	case syscall.ENOENT:
		return "fileNotFound"
	case syscall.EEXIST:
		return "fileExists"
	case syscall.ENOTEMPTY:
		return "directoryNotEmpty"
	case syscall.ENOTDIR:
		return "notADirectory"
	case syscall.EISDIR:
		return "notAFile"
	case syscall.ELOOP:
		return "linkLoop"
	case syscall.EACCES, syscall.EPERM:
		return "permissionDenied"
	}
	return "osError"
}
