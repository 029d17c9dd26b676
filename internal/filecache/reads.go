package filecache

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"spindle/internal/fileio"
)

// maxTextBytes is far above the size of any hand-written manifest or SKILL.md.
const maxTextBytes = 8 << 20

// Reads reads files and records their versions. A nil *Reads reads without recording.
type Reads struct {
	dependencies []dependency

	// uncacheable is set if equal file versions would not guarantee an equal result.
	uncacheable bool
}

type dependency struct {
	path    string
	version fileVersion
}

// fileVersion is the part of a file's status that changes when it is modified. It is zero if stat fails.
type fileVersion struct {
	inode                  uint64
	fileType               uint32
	size                   int64
	mtimeNanos, ctimeNanos int64
}

func getFileVersion(path string) (fileVersion, error) {
	var info unix.Stat_t
	err := unix.Stat(path, &info)
	for errors.Is(err, unix.EINTR) {
		err = unix.Stat(path, &info)
	}
	if err != nil {
		return fileVersion{}, err
	}
	fileType := uint32(info.Mode) & unix.S_IFMT //nolint:unconvert // Mode has 16 bits on macOS
	return fileVersion{
		inode: info.Ino, fileType: fileType, size: info.Size, mtimeNanos: info.Mtim.Nano(), ctimeNanos: info.Ctim.Nano(),
	}, nil
}

// IsRecent reports whether a file's last change is within the timestamp granularity of the file system. Another write could
// then leave the version unchanged.
func IsRecent(ctimeNanos int64) bool {
	granularity := 20 * time.Millisecond
	if ctimeNanos%int64(time.Second) == 0 {
		granularity = 2 * time.Second
	}
	return time.Since(time.Unix(0, ctimeNanos)) < granularity
}

func (r *Reads) add(uncacheable bool, dependencies ...dependency) {
	if r != nil {
		r.dependencies, r.uncacheable = append(r.dependencies, dependencies...), r.uncacheable || uncacheable
	}
}

func (r *Reads) isCurrent() bool {
	if r.uncacheable {
		return false
	}
	for _, recorded := range r.dependencies {
		if current, _ := getFileVersion(recorded.path); current != recorded.version {
			return false
		}
	}
	return true
}

// recordVersion adds path's current version to the dependencies.
// Call it before a read, so that a write during the read invalidates the entry.
func (r *Reads) recordVersion(path string) (fileVersion, error) {
	version, err := getFileVersion(path)
	r.add(IsRecent(version.ctimeNanos), dependency{path, version})
	if err != nil {
		return version, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return version, nil
}

// recordError prevents a transient error, such as EMFILE, from being cached. It returns err.
func (r *Reads) recordError(err error) error {
	r.add(err != nil)
	return err
}

// IsDir reports whether path resolves to a directory.
func (r *Reads) IsDir(path string) bool {
	version, _ := r.recordVersion(path)
	return version.fileType == unix.S_IFDIR
}

// IsFile reports whether path resolves to a regular file.
func (r *Reads) IsFile(path string) bool {
	version, _ := r.recordVersion(path)
	return version.fileType == unix.S_IFREG
}

// Dir lists a directory sorted by name.
func (r *Reads) Dir(path string) ([]fs.DirEntry, error) {
	if _, err := r.recordVersion(path); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(path)
	return entries, r.recordError(err)
}

// Text reads a hand-written file, decoded by [fileio.DecodeText].
func (r *Reads) Text(path string) ([]byte, error) { return r.TextInRoot("", path) }

// TextInRoot is [Reads.Text] for a path that must not leave the directory root. An empty root allows any path.
func (r *Reads) TextInRoot(root, path string) ([]byte, error) {
	version, err := r.recordVersion(path)
	switch {
	case err != nil:
		return nil, err
	case version.fileType != unix.S_IFREG:
		return nil, fmt.Errorf("%s is not a regular file", path)
	case version.size > maxTextBytes:
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxTextBytes>>20)
	}
	file, err := openInRoot(root, path)
	if err != nil {
		return nil, r.recordError(err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxTextBytes))
	if err != nil {
		return nil, r.recordError(err)
	}
	return fileio.DecodeText(data)
}

// Open opens a file of any size inside root.
func (r *Reads) Open(root, path string) (*os.File, error) {
	if _, err := r.recordVersion(path); err != nil {
		return nil, err
	}
	file, err := openInRoot(root, path)
	return file, r.recordError(err)
}

// openInRoot uses [os.Root], so that a symbolic link cannot resolve outside root.
func openInRoot(root, path string) (*os.File, error) {
	const flags = os.O_RDONLY | unix.O_NONBLOCK // opening a FIFO must not block
	if root == "" {
		return os.OpenFile(path, flags, 0)
	}
	relative, err := filepath.Rel(root, path)
	if err != nil {
		return nil, err
	}
	dir, err := os.OpenRoot(root)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.OpenFile(relative, flags, 0)
}

// Missing reports whether err means that a path does not exist.
func Missing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR)
}
