package snapshot

import (
	"io/fs"

	"golang.org/x/sys/unix"

	"spindle/sdk/protocol"
)

// version is the state of one path. nil means that the path does not exist.
type version struct {
	Mode   fs.FileMode `json:"mode"`
	Digest string      `json:"digest,omitzero"` // of a file or a symbolic link

	// Offset and Size locate the content, in a cache or in a record's content file.
	Offset int64 `json:"offset,omitzero"`
	Size   int64 `json:"size,omitzero"`

	// Omission says why the content is not stored.
	Omission protocol.RestoreOmissionReason `json:"omission,omitzero"`

	stamp      stamp
	isExcluded bool // ignored, denied, or a special file
}

// stamp is the metadata that changes whenever a file does.
type stamp struct {
	inode                  uint64
	mtimeNanos, ctimeNanos int64
}

// tree is a snapshot, by real path. Its versions are immutable once it is complete.
type tree map[string]*version

func newVersion(stat *unix.Stat_t) version {
	v := version{Mode: fs.FileMode(stat.Mode).Perm(), Size: stat.Size, stamp: stamp{stat.Ino, stat.Mtim.Nano(), stat.Ctim.Nano()}}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return version{Mode: v.Mode | fs.ModeDir}
	case unix.S_IFLNK:
		v.Mode = fs.ModeSymlink
	case unix.S_IFREG:
	default:
		v.isExcluded = true
	}
	return v
}

func (v *version) isDirectory() bool { return v != nil && v.Mode.IsDir() }

func (v *version) hasContent() bool { return v.getDigest() != "" }

func (v *version) getDigest() string {
	if v == nil {
		return ""
	}
	return v.Digest
}

func (v *version) getOmission() protocol.RestoreOmissionReason {
	if v == nil {
		return ""
	}
	return v.Omission
}

func (v *version) hasSameMetadata(other *version) bool {
	return other != nil && v.stamp == other.stamp && v.Size == other.Size && v.Mode == other.Mode
}

// isEqual compares content and mode. For a directory it compares only existence.
func (v *version) isEqual(other *version) bool {
	switch {
	case v == nil || other == nil:
		return v == other
	case v.isDirectory():
		return other.isDirectory() && v.Omission == other.Omission
	case v.hasContent() && other.hasContent():
		return v.Digest == other.Digest && v.Mode == other.Mode
	}
	return v.hasSameMetadata(other)
}

func (v *version) getSize() int64 {
	if v == nil {
		return 0
	}
	return v.Size
}
