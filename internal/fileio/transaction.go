package fileio

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Change creates, replaces or removes one file.
type Change struct {
	// Path is absolute, with no symbolic link in its directory.
	Path string `json:"path"`

	// Before and After are results of [ComputeDigest], or "" where the file is absent.
	Before string `json:"before"`
	After  string `json:"after"`

	// MovedFrom is the path that the content comes from, if another change removes it.
	MovedFrom string `json:"movedFrom,omitzero"`

	// Access is stored for the journal's openFileSystem.
	Access string `json:"access,omitzero"`

	// Stage creates the new version at a path in the directory of Path. It is nil for a removal.
	Stage func(path string) error `json:"-"`

	// InPlaceContent replaces Stage for an existing local file that must keep its inode. Before is then optional.
	InPlaceContent io.ReadSeeker `json:"-"`
}

// ErrModified is the cause when a file does not match [Change].Before.
var ErrModified = errors.New("the file was modified by another process")

type step struct {
	Change
	InPlace      bool     `json:"inPlace,omitzero"`
	StagedPath   string   `json:"stagedPath"`
	BackupPath   string   `json:"backupPath"`
	SourceDigest string   `json:"sourceDigest,omitzero"` // the Before digest of the change that removes MovedFrom
	Directories  []string `json:"directories,omitzero"`  // created for this step, parents first
}

// transaction stages every new version, then installs each and keeps the old version as a backup.
// Renaming the log commits it. An error and a crash before that are undone by the same rollback.
type transaction struct {
	journal      *Journal
	log          *os.File
	logPath      string
	steps        []step
	startedCount int

	// failedStep is the step whose installation returned an error in this process.
	failedStep *step
}

// Commit makes all of the changes or none. Each path may appear only once.
func (j *Journal) Commit(changes []Change) error {
	log, err := j.createLog()
	if err != nil {
		return fmt.Errorf("cannot create the journal in %s: %w", j.getDirectory(), err)
	}
	defer log.Close()
	t := &transaction{journal: j, log: log, logPath: log.Name()}
	if err := t.prepare(changes); err != nil {
		return errors.Join(err, os.Remove(t.logPath))
	}
	err = t.run()
	if err == nil {
		_ = t.cleanUp() // the changes are committed, and the next recovery tries again
		return nil
	}
	if rollbackErr := t.rollBack(); rollbackErr != nil {
		return fmt.Errorf("%w; the rollback is incomplete and will be retried: %w", err, rollbackErr)
	}
	return err
}

func (t *transaction) prepare(changes []Change) error {
	var removals []step
	checkedDirs := map[string]bool{"/": true}
	for index, change := range changes {
		s := step{Change: change, InPlace: change.InPlaceContent != nil}
		prefix := filepath.Join(filepath.Dir(s.Path), TemporaryPrefix+rand.Text()[:12])
		if s.InPlace { // its directory may be read-only
			prefix = fmt.Sprintf("%s.%d", strings.TrimSuffix(t.logPath, pendingSuffix), index)
		}
		s.StagedPath, s.BackupPath = prefix+"-new", prefix+"-old"
		if s.Stage == nil && !s.InPlace {
			removals = append(removals, s)
			continue
		}
		if err := t.findMissingDirectories(&s, checkedDirs); err != nil {
			return fmt.Errorf("%s: %w", s.Path, err)
		}
		t.steps = append(t.steps, s)
	}
	removedDigests := map[string]string{}
	for _, s := range removals {
		removedDigests[s.Path] = s.Before
	}
	for index, s := range t.steps {
		t.steps[index].SourceDigest = removedDigests[s.MovedFrom]
	}
	t.steps = append(t.steps, removals...) // last, so that a moved file always exists at its source or destination
	return t.writeRecord()
}

func (t *transaction) findMissingDirectories(s *step, checkedDirs map[string]bool) error {
	if s.Before != "" || s.InPlace {
		return nil
	}
	for dir := filepath.Dir(s.Path); !checkedDirs[dir]; dir = filepath.Dir(dir) {
		checkedDirs[dir] = true
		exists, err := t.journal.openFileSystem(s.Access).Exists(dir)
		if exists || err != nil {
			return err
		}
		s.Directories = slices.Insert(s.Directories, 0, dir)
	}
	return nil
}

func (t *transaction) run() error {
	for _, phase := range []func(*step, FileSystem) error{stageStep, t.installStep} {
		for index := range t.steps {
			s := &t.steps[index]
			if err := phase(s, t.journal.openFileSystem(s.Access)); err != nil {
				return fmt.Errorf("%s: %w", s.Path, err)
			}
		}
	}
	if t.isSingleReplacement() {
		return nil
	}
	committedPath := strings.TrimSuffix(t.logPath, pendingSuffix) + committedSuffix
	if err := os.Rename(t.logPath, committedPath); err != nil {
		return err
	}
	t.logPath = committedPath
	return nil
}

func stageStep(s *step, files FileSystem) error {
	if s.InPlace {
		return s.stageInPlace()
	}
	for _, dir := range s.Directories {
		if err := files.CreateDirectory(dir); err != nil {
			return err
		}
	}
	if s.Stage == nil {
		return nil
	}
	return s.Stage(s.StagedPath)
}

func (t *transaction) installStep(s *step, files FileSystem) error {
	if !s.InPlace || s.Before != "" {
		digest, err := files.ReadDigest(s.Path)
		if err != nil {
			return err
		}
		if digest != s.Before {
			return ErrModified
		}
	}
	_, err := t.log.WriteString(".")
	if err == nil && s.InPlace {
		err = t.log.Sync()
	}
	if err != nil {
		return err
	}
	t.startedCount++
	err = t.install(s, files)
	if err != nil {
		t.failedStep = s
	}
	return err
}

// isSingleReplacement reports whether one rename commits the transaction, as for most patches.
// It needs no backup, and its log serves only to remove the staged file after a crash.
func (t *transaction) isSingleReplacement() bool {
	return t.journal.hasAtomicRename && len(t.steps) == 1 && !t.steps[0].InPlace && t.steps[0].Before != "" && t.steps[0].After != ""
}

func (t *transaction) install(s *step, files FileSystem) error {
	switch {
	case s.InPlace:
		return copyInPlace(s.StagedPath, s.Path)
	case s.After == "":
		return files.Rename(s.Path, s.BackupPath)
	case s.Before != "" && !t.isSingleReplacement():
		if err := files.Backup(s.Path, s.BackupPath); err != nil {
			return err
		}
	}
	return files.Rename(s.StagedPath, s.Path)
}

// cleanUp removes the backups and the log of a committed transaction.
func (t *transaction) cleanUp() error {
	for _, s := range t.steps {
		var err error
		switch {
		case s.InPlace:
			err = s.removeCopies()
		case s.Before != "" && !t.isSingleReplacement():
			err = t.journal.openFileSystem(s.Access).Remove(s.BackupPath)
		}
		if err != nil {
			return fmt.Errorf("cannot remove %s: %w", s.BackupPath, err)
		}
	}
	return os.Remove(t.logPath)
}
