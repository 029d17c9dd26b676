package patch

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"spindle/internal/fileio"
	"spindle/plugins/exec/sandbox"
)

// Local implements [Files] for this machine. It checks a resolved path against Layout and then opens it without following
// symlinks, so a symlink that is created after the check causes an error.
type Local struct{ Layout *sandbox.Layout }

// ResolvePath implements [Files].
func (Local) ResolvePath(path string) (string, error) { return sandbox.ResolvePath(path) }

// IsWritable implements [Files].
func (l Local) IsWritable(path string) bool {
	return l.Layout.AccessIgnoringCase(path) == sandbox.Write
}

// Read implements [Files].
func (l Local) Read(path string, maxBytes int64) (file *File, err error) {
	if l.Layout.AccessIgnoringCase(path) == sandbox.Deny {
		return nil, NewReadDeniedError(path)
	}
	err = fileio.InDirectory(path, func(dir int, name string) error {
		target := make([]byte, 4096)
		if n, err := unix.Readlinkat(dir, name, target); err == nil {
			file = &File{Content: string(target[:n]), Mode: fs.ModeSymlink}
			return nil
		}
		fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if err == nil {
			file, err = readRegular(fd, maxBytes)
		}
		return err
	})
	return file, err
}

func readRegular(fd int, maxBytes int64) (*File, error) {
	file := os.NewFile(uintptr(fd), "the file")
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, ErrNotRegular
	}
	var content strings.Builder
	if info.Size() <= maxBytes {
		content.Grow(int(info.Size()))
		if _, err := io.Copy(&content, io.LimitReader(file, maxBytes+1)); err != nil {
			return nil, err
		}
	}
	if max(info.Size(), int64(content.Len())) > maxBytes {
		return nil, NewTooLargeError(maxBytes)
	}
	return &File{Content: content.String(), Mode: info.Mode().Perm(), Metadata: fileio.ReadMetadata(file, info)}, nil
}

// Commit implements [Files].
func (l Local) Commit(home string, edits []Edit) error {
	var changes []fileio.Change
	for _, edit := range edits {
		change := edit.ToChange(func(path string) error {
			return fileio.InDirectory(path, func(dir int, name string) error { return createFile(dir, name, edit.After) })
		})
		// In a sandbox the file is replaced instead, since its other hard links may be outside the writable roots.
		if l.Layout == nil && edit.After != nil && edit.Before.isHardLinked() && edit.MovedFrom == "" {
			change.InPlaceContent = strings.NewReader(edit.After.Content)
		}
		changes = append(changes, change)
	}
	return fileio.NewJournal(home).Commit(changes)
}

func (f *File) isHardLinked() bool { return f != nil && f.Metadata != nil && f.Metadata.Linked }

func createFile(dir int, name string, file *File) error {
	mode := uint32(0o666)
	if file.Metadata != nil {
		mode = 0o600 // until the old file's group and ACL are applied
	}
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return err
	}
	created := os.NewFile(uintptr(fd), "the new version")
	_, err = created.WriteString(file.Content)
	if file.Metadata != nil {
		file.Metadata.ApplyTo(created)
		// without the sync, a power failure could lose both versions
		err = errors.Join(err, created.Chmod(file.Mode), created.Sync())
	}
	return errors.Join(err, created.Close())
}
