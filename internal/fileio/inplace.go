package fileio

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
)

// overwrite replaces the content of an open file.
func overwrite(file *os.File, content io.ReadSeeker) error {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	// Write the bytes beyond the old size first, so that a full disk leaves the old content intact.
	appendedBytes, err := copyAt(file, content, size, math.MaxInt64)
	if err != nil {
		return errors.Join(err, file.Truncate(size))
	}
	replacedBytes, err := copyAt(file, content, 0, size)
	if err != nil {
		return err
	}
	return errors.Join(file.Truncate(replacedBytes+appendedBytes), file.Sync())
}

func copyAt(file *os.File, content io.ReadSeeker, offset, maxBytes int64) (int64, error) {
	if _, err := content.Seek(offset, io.SeekStart); err != nil {
		return 0, err
	}
	return io.Copy(io.NewOffsetWriter(file, offset), io.LimitReader(content, maxBytes))
}

func openNoFollow(path string, flags int) (file *os.File, err error) {
	err = InDirectory(path, func(dir int, name string) error {
		file, err = openAt(dir, name, flags)
		return err
	})
	return file, err
}

// stageInPlace copies the old and the new content into the journal's directory.
func (s *step) stageInPlace() error {
	oldFile, err := openNoFollow(s.Path, os.O_RDWR)
	if err != nil {
		return err
	}
	defer oldFile.Close()
	if _, err := s.InPlaceContent.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err := createCopy(s.BackupPath, oldFile); err != nil {
		return err
	}
	return createCopy(s.StagedPath, s.InPlaceContent)
}

func createCopy(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}

func (s *step) removeCopies() error {
	return errors.Join(ignoreAbsent(os.Remove(s.BackupPath)), ignoreAbsent(os.Remove(s.StagedPath)))
}

func copyInPlace(from, to string) error {
	content, err := os.Open(from)
	if err != nil {
		return err
	}
	defer content.Close()
	file, err := openNoFollow(to, os.O_WRONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	return overwrite(file, content)
}

// restoreInPlace copies the backup over the file. It does nothing if the file or its copies no longer exist.
func (s *step) restoreInPlace(failed bool) error {
	restorable, err := s.isMixOfVersions()
	if err == nil && (restorable || failed) {
		err = copyInPlace(s.BackupPath, s.Path)
	}
	if errors.Is(err, ErrNotRegular) {
		return nil
	}
	return ignoreAbsent(err)
}

// isMixOfVersions reports whether the file could result from an interrupted overwrite: its size is between those of
// the old and the new version, and each byte is that of either. Anything else is a later modification.
func (s *step) isMixOfVersions() (bool, error) {
	file, err := openNoFollow(s.Path, os.O_RDONLY)
	if err != nil {
		return false, err
	}
	defer file.Close()
	var versions [2]*bufio.Reader
	for index, path := range []string{s.BackupPath, s.StagedPath} {
		version, err := os.Open(path)
		if err != nil {
			return false, err
		}
		defer version.Close()
		versions[index] = bufio.NewReader(version)
	}
	current := bufio.NewReader(file)
	for {
		var nextBytes [3]int // -1 at the end of the file
		for index, reader := range [...]*bufio.Reader{current, versions[0], versions[1]} {
			value, err := reader.ReadByte()
			nextBytes[index] = int(value)
			if errors.Is(err, io.EOF) {
				nextBytes[index] = -1
			} else if err != nil {
				return false, err
			}
		}
		matches := nextBytes[0] == nextBytes[1] || nextBytes[0] == nextBytes[2]
		if !matches || nextBytes[0] < 0 {
			return matches, nil
		}
	}
}

// writeInPlace overwrites a file that a rename cannot replace. If j is nil, a crash can leave a mix of both versions.
func (j *Journal) writeInPlace(target string, content io.ReadSeeker, perm fs.FileMode, oldInfo fs.FileInfo) error {
	if oldInfo.Mode().Perm() != perm {
		if err := os.Chmod(target, perm); err != nil {
			return err
		}
	}
	if j != nil {
		realPath, err := filepath.EvalSymlinks(target)
		if err != nil {
			return err
		}
		return j.Commit([]Change{{Path: realPath, InPlaceContent: content}})
	}
	file, err := os.OpenFile(target, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return overwrite(file, content)
}
