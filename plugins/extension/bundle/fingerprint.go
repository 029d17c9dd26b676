package bundle

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"

	"spindle/internal/filecache"
	"spindle/plugins/extension/confine"
)

// bytecodeDir is excluded from copies and fingerprints, because running a Python hook writes it.
const bytecodeDir = "__pycache__"

// ComputeFingerprint returns the digest of all the files of b, in Codex's format. It is part of each hook's hash, so a changed
// script must be trusted again.
func (s *Store) ComputeFingerprint(b *Bundle) (string, error) {
	cached := s.fingerprints.Get(nil, b.Root, func(reads *filecache.Reads) result[string] {
		digest := sha256.New()
		fmt.Fprint(digest, "codex-plugin-bundle-v1")
		err := fingerprinter{digest, reads, b.Root}.addEntry("", fs.ModeDir)
		return result[string]{fmt.Sprintf("sha256:%x", digest.Sum(nil)), err}
	})
	return cached.value, cached.err
}

type fingerprinter struct {
	digest io.Writer
	reads  *filecache.Reads
	root   confine.Root
}

func encodeLength(n int64) []byte { return binary.LittleEndian.AppendUint64(nil, uint64(n)) }

func (f fingerprinter) addEntry(name string, kind fs.FileMode) error {
	absolutePath := filepath.Join(string(f.root), name)
	fmt.Fprintf(f.digest, "%s%s", encodeLength(int64(len(name))), name)
	switch kind {
	case fs.ModeDir:
		fmt.Fprint(f.digest, "directory")
		entries, err := f.reads.Dir(absolutePath)
		for _, entry := range entries {
			if err == nil && (!entry.IsDir() || entry.Name() != bytecodeDir) {
				err = f.addEntry(path.Join(name, entry.Name()), entry.Type())
			}
		}
		return err
	case fs.ModeSymlink:
		target, err := f.root.ReadLink(name)
		fmt.Fprintf(f.digest, "symlink%s%s", encodeLength(int64(len(target))), target)
		return err
	case 0:
		return f.addFile(absolutePath)
	}
	return fmt.Errorf("%s is not a regular file, a directory or a symbolic link", absolutePath)
}

func (f fingerprinter) addFile(path string) error {
	file, err := f.reads.Open(string(f.root), path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	fmt.Fprintf(f.digest, "file%s", encodeLength(info.Size()))
	_, err = io.CopyN(f.digest, file, info.Size())
	return err
}
