package fileio

import (
	"errors"
	"fmt"
	"os"
	"slices"
)

// rollBack undoes the steps in reverse order. It can be interrupted and repeated at any point.
// A file that has been modified since its step keeps its content.
func (t *transaction) rollBack() error {
	for index := range slices.Backward(t.steps) {
		s := &t.steps[index]
		if err := t.undoStep(s, index < t.startedCount); err != nil {
			return fmt.Errorf("cannot restore %s: %w", s.Path, err)
		}
	}
	return os.Remove(t.logPath)
}

func (t *transaction) undoStep(s *step, started bool) error {
	failed := s == t.failedStep
	if s.InPlace {
		if started {
			if err := s.restoreInPlace(failed); err != nil {
				return err
			}
		}
		return s.removeCopies()
	}
	files := t.journal.openFileSystem(s.Access)
	var err error
	switch {
	case s.Before != "": // a power failure can lose started, so it is not checked; a backup exists only if the step started
		err = s.restoreBackup(files, failed)
	case started:
		err = s.removeCreatedFile(files, failed)
	}
	if err == nil && s.After != "" {
		err = files.Remove(s.StagedPath)
	}
	if err != nil {
		return err
	}
	for _, dir := range slices.Backward(s.Directories) {
		_ = files.RemoveDirectory(dir) // fails if another process has created files in dir
	}
	return nil
}

func (s *step) restoreBackup(files FileSystem, failed bool) error {
	backupDigest, err := files.ReadDigest(s.BackupPath)
	if backupDigest == "" || err != nil {
		return err
	}
	currentDigest, err := files.ReadDigest(s.Path)
	if err != nil {
		return err
	}
	sourceLost, err := s.isSourceLost(files)
	if err != nil {
		return err
	}
	switch {
	case currentDigest == s.Before || currentDigest == backupDigest:
	case backupDigest != s.Before: // a sandboxed command can modify the backup, so it must not be restored
		if currentDigest == "" {
			return nil // Path is missing, so the backup may be the only copy
		}
	case currentDigest == "", failed, currentDigest == s.After && !sourceLost:
		return files.Rename(s.BackupPath, s.Path)
	default:
		interrupted, err := files.Exists(s.StagedPath)
		if interrupted || err != nil {
			return err // a remote rename can leave Path incomplete, so the backup stays
		}
	}
	return files.Remove(s.BackupPath)
}

func (s *step) removeCreatedFile(files FileSystem, failed bool) error {
	currentDigest, readErr := files.ReadDigest(s.Path)
	sourceLost, err := s.isSourceLost(files)
	if err != nil || readErr != nil {
		return errors.Join(readErr, err)
	}
	isPartial := failed && currentDigest != "" && currentDigest != NotRegularDigest
	if sourceLost || currentDigest != s.After && !isPartial {
		return nil
	}
	return files.Remove(s.Path)
}

// isSourceLost reports whether Path has the only copy of a moved file.
func (s *step) isSourceLost(files FileSystem) (bool, error) {
	if s.SourceDigest == "" {
		return false, nil
	}
	digest, err := files.ReadDigest(s.MovedFrom)
	return digest != s.SourceDigest, err
}
