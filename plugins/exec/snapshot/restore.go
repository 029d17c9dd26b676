package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"spindle/internal/fileio"
	"spindle/plugins/exec/patch"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// maxNamedConflicts limits an error's message. Its data has every path.
const maxNamedConflicts = 20

// Restore undoes the changes of turns, and pushes the versions that it replaces on the thread's stack of restores.
func (s *Store) Restore(params services.RestoreFilesParams) (protocol.FileRestore, error) {
	p := newPlan()
	var records []*record
	for _, turnID := range params.TurnIDs {
		path := s.getTurnPath(params.ThreadID, turnID)
		found, err := readRecord(path)
		switch {
		case err == nil:
			records = append(records, found)
			p.report.Omitted = append(p.report.Omitted, found.Omitted...)
		case !errors.Is(err, fs.ErrNotExist):
			p.report.Omitted = append(p.report.Omitted, newSnapshotOmission(
				fmt.Sprintf("cannot read the snapshot of turn %s: %v", turnID, err)))
		case exists(path + beginSuffix):
			p.report.Omitted = append(p.report.Omitted, newSnapshotOmission(
				fmt.Sprintf("turn %s has no snapshot of its end: it is still running, or the server exited during it", turnID)))
		default:
			p.report.TurnsWithoutSnapshot = append(p.report.TurnsWithoutSnapshot, turnID)
		}
	}
	if err := s.completePlan(p, records, params.DryRun); err != nil || params.DryRun || len(p.steps) == 0 {
		return p.report, err
	}
	path := s.getRestorePath(params.ThreadID, s.countRestores(params.ThreadID))
	err := s.saveCurrentVersions(path, p.steps)
	if err == nil {
		err = s.applySteps(p.steps)
	}
	if err != nil {
		return p.report, errors.Join(fmt.Errorf("cannot restore the files: %w", err), removeRecord(path))
	}
	return p.report, nil
}

// Redo undoes the latest restore of a thread, and pops it from the stack.
func (s *Store) Redo(params protocol.ThreadRedoFilesParams) (protocol.FileRestore, error) {
	p := newPlan()
	count := s.countRestores(params.ThreadID)
	if count == 0 {
		return p.report, protocol.InvalidRequest(services.KindNothingToRedo, "thread %s has no restore of files to undo", params.ThreadID)
	}
	latest, err := readRecord(s.getRestorePath(params.ThreadID, count-1))
	if err == nil {
		err = s.completePlan(p, []*record{latest}, params.DryRun)
	}
	if err != nil || params.DryRun {
		return p.report, err
	}
	if err := s.applySteps(p.steps); err != nil {
		return p.report, fmt.Errorf("cannot restore the files: %w", err)
	}
	return p.report, removeRecord(latest.path)
}

// completePlan adds the steps that undo records. A conflict is an error, except in a dry run.
func (s *Store) completePlan(p *plan, records []*record, isDryRun bool) error {
	steps, err := s.mergeRecords(records)
	if err != nil {
		return err
	}
	p.addSteps(steps)
	conflicts := p.report.Conflicts
	if len(conflicts) == 0 || isDryRun {
		return nil
	}
	names := strings.Join(conflicts[:min(len(conflicts), maxNamedConflicts)], ", ")
	if len(conflicts) > maxNamedConflicts {
		names += fmt.Sprintf(" and %d more", len(conflicts)-maxNamedConflicts)
	}
	return protocol.InvalidRequest(services.KindRestoreConflict,
		"nothing was changed, because these files have other changes that would be lost: %s", names).With("paths", conflicts)
}

// saveCurrentVersions durably writes the record that undoes steps. It becomes the only copy of what the user saved during a turn.
func (s *Store) saveCurrentVersions(path string, steps []*step) error {
	inverse := &record{Sandbox: steps[0].source.Sandbox}
	var roots []string
	for _, next := range steps {
		inverse.Changes = append(inverse.Changes, change{Path: []byte(next.path), Before: next.current, After: next.target})
		roots = append(roots, next.source.Sandbox.Roots...)
	}
	inverse.Sandbox.Roots = slices.Compact(slices.Sorted(slices.Values(roots)))
	err := s.writeContents(path, inverse.Changes, func(item change) ([]byte, error) {
		file, err := patch.Local{}.Read(string(item.Path), item.Before.Size)
		if err != nil {
			return nil, err
		}
		if fileio.ComputeDigest(file.Content, file.Mode) != item.Before.Digest {
			return nil, fileio.ErrModified
		}
		return []byte(file.Content), nil
	})
	if err == nil {
		err = writeRecord(path, inverse)
	}
	if err != nil {
		return err
	}
	return syncRecord(path)
}

// applySteps changes all of the files or none.
func (s *Store) applySteps(steps []*step) error {
	var changes []fileio.Change
	for _, next := range steps {
		if next.isDirectoryStep() {
			continue
		}
		item := fileio.Change{Path: next.path, Before: next.current.getDigest(), After: next.target.getDigest()}
		if next.target != nil {
			item.Stage = next.stageTarget
		}
		changes = append(changes, item)
	}
	if len(changes) > 0 {
		if err := fileio.NewJournal(s.Home).Commit(changes); err != nil {
			return err
		}
	}
	applyDirectorySteps(steps)
	return nil
}

// applyDirectorySteps is best effort: a directory stays if it still has an ignored file or one of the user's.
func applyDirectorySteps(steps []*step) {
	for _, next := range steps {
		if next.target.isDirectory() {
			_ = fileio.InDirectory(next.path, func(dir int, name string) error { return unix.Mkdirat(dir, name, 0o700) })
		}
	}
	for _, next := range slices.Backward(steps) {
		if next.current.isDirectory() {
			_ = fileio.InDirectory(next.path, func(dir int, name string) error { return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) })
		} else if next.target.isDirectory() {
			_ = fileio.InDirectory(next.path, next.setDirectoryMode)
		}
	}
}

func (s *step) setDirectoryMode(parent int, name string) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return errors.Join(unix.Fchmod(fd, uint32(s.target.Mode.Perm())), unix.Close(fd))
}

// stageTarget creates the target version at path.
func (s *step) stageTarget(path string) error {
	content, err := s.source.readContent(s.target)
	if err != nil {
		return err
	}
	return fileio.InDirectory(path, func(dir int, name string) error {
		if s.target.Mode&fs.ModeSymlink != 0 {
			return unix.Symlinkat(string(content), dir, name)
		}
		fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		created := os.NewFile(uintptr(fd), path)
		_, err = created.Write(content)
		if s.metadata != nil {
			s.metadata.ApplyTo(created)
		}
		return errors.Join(err, created.Chmod(s.target.Mode), created.Sync(), created.Close())
	})
}
