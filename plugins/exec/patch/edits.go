package patch

import (
	"errors"
	"fmt"
	"io/fs"

	"spindle/internal/fileio"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// MaxFileBytes is the largest file that a patch may touch.
const MaxFileBytes = 128 << 20

// File is a regular file or, if Mode says so, a symlink whose target is Content.
type File struct {
	Content string
	Mode    fs.FileMode // 0 selects the default mode of a new file

	// Metadata is nil for a new file and for a remote file.
	Metadata *fileio.Metadata
}

// Edit replaces one file. Before is nil for a created file, and After is nil for a deleted file.
type Edit struct {
	Path          string // real
	Before, After *File

	// MovedFrom is the real path of the file that is moved here, or "".
	MovedFrom string

	// displayPath and displayOrigin are Path and MovedFrom as written in the patch, with symlinks unresolved.
	displayPath, displayOrigin string
}

// Files gives access to a machine's files under a sandbox policy.
type Files interface {
	// ResolvePath resolves the symlinks in path. The other methods require a resolved path, or an entry of a resolved
	// directory.
	ResolvePath(path string) (string, error)

	// Read returns [fs.ErrNotExist] if path does not exist.
	Read(path string, maxBytes int64) (*File, error)

	IsWritable(path string) bool

	// Commit applies all of the edits or none, with a journal in home, which is $CODEX_HOME.
	Commit(home string, edits []Edit) error
}

// ErrNotRegular is returned for a read of a directory, a FIFO or a device.
var ErrNotRegular = errors.New("the path is not a regular file")

// NewTooLargeError returns the error for a file that exceeds maxBytes.
func NewTooLargeError(maxBytes int64) error {
	return fmt.Errorf("the file is larger than %d bytes", maxBytes)
}

// NewReadDeniedError returns the error for a read of path that the sandbox denies.
func NewReadDeniedError(path string) error {
	return protocol.InvalidRequest(services.KindSandboxDenied, "the sandbox does not allow reading %s", path)
}

// ToChange describes the edit for a journal. stage creates the new version at the path that it receives.
func (e Edit) ToChange(stage func(path string) error) fileio.Change {
	change := fileio.Change{Path: e.Path, Before: e.Before.computeDigest(), After: e.After.computeDigest(), MovedFrom: e.MovedFrom}
	if e.After != nil {
		change.Stage = stage
	}
	return change
}

func (f *File) computeDigest() string {
	if f == nil {
		return ""
	}
	return fileio.ComputeDigest(f.Content, f.Mode)
}
