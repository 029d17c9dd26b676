package snapshot

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"spindle/internal/fileio"
	"spindle/plugins/exec/patch"
	"spindle/plugins/exec/sandbox"
	"spindle/sdk/protocol"
)

// step takes one path from its current version to its target.
type step struct {
	path            string
	current, target *version
	source          *record          // has the content of target
	metadata        *fileio.Metadata // of the current file
	omission        protocol.RestoreOmissionReason
	hasGap          bool // the path also changed between two of the records
}

// plan is what a restore would do. Its steps are sorted by path.
type plan struct {
	steps  []*step
	report protocol.FileRestore
}

func newPlan() *plan {
	return &plan{report: protocol.FileRestore{Files: []protocol.RestoredFile{}}}
}

// mergeRecords returns one step for each path in records, which are ordered newest first.
func (s *Store) mergeRecords(records []*record) (map[string]*step, error) {
	steps := map[string]*step{}
	for _, source := range records {
		if len(source.Changes) == 0 {
			continue
		}
		policy := source.Sandbox
		policy.Policy = &protocol.SandboxPolicyWorkspaceWrite{ExcludeSlashTmp: true, ExcludeTmpdirEnvVar: true}
		layout, err := s.NewLayout(policy)
		if err != nil {
			return nil, err
		}
		for _, item := range source.Changes {
			path := string(item.Path)
			merged := steps[path]
			if merged == nil {
				merged = &step{path: path, current: item.After, target: item.After}
				steps[path] = merged
			}
			merged.hasGap = merged.hasGap || !merged.target.isEqual(item.After)
			merged.target, merged.source = item.Before, source
			merged.omission = cmp.Or(merged.omission, item.Omission)
			if layout.AccessIgnoringCase(path) != sandbox.Write {
				merged.omission = protocol.RestoreOmissionReasonProtected
			}
		}
	}
	return steps, nil
}

// addSteps compares steps with the workspace, and adds each to the plan or to its report.
func (p *plan) addSteps(steps map[string]*step) {
	for _, path := range slices.Sorted(maps.Keys(steps)) {
		next, displayPath := steps[path], strings.ToValidUTF8(path, "\uFFFD")
		if next.omission != "" {
			p.report.Omitted = append(p.report.Omitted, newPathOmission(displayPath, next.omission))
			continue
		}
		if next.current.isEqual(next.target) && !next.hasGap {
			continue
		}
		actual, metadata, err := readCurrentVersion(path, max(next.current.getSize(), next.target.getSize()))
		switch {
		case err == nil && actual.isEqual(next.target):
		case next.target == nil && next.current.isDirectory() && !actual.isDirectory(): // the user has replaced it
		case err != nil || !actual.isEqual(next.current) || next.hasGap && !next.isDirectoryStep() || next.changesType():
			p.report.Conflicts = append(p.report.Conflicts, displayPath)
		default:
			next.metadata = metadata
			p.addStep(next, displayPath)
		}
	}
}

func (p *plan) addStep(next *step, displayPath string) {
	p.steps = append(p.steps, next)
	if next.isDirectoryStep() {
		return
	}
	action := protocol.RestoreActionModify
	if next.target == nil {
		action = protocol.RestoreActionDelete
	} else if next.current == nil {
		action = protocol.RestoreActionCreate
	}
	p.report.Files = append(p.report.Files, protocol.RestoredFile{Path: displayPath, Action: action})
}

func (s *step) isDirectoryStep() bool { return s.current.isDirectory() || s.target.isDirectory() }

func (s *step) changesType() bool {
	return s.current != nil && s.target != nil && s.current.isDirectory() != s.target.isDirectory()
}

// readCurrentVersion fails if a file is longer than maxBytes, or if a parent directory has become a file or a symbolic link.
func readCurrentVersion(path string, maxBytes int64) (*version, *fileio.Metadata, error) {
	var stat unix.Stat_t
	err := fileio.InDirectory(path, func(dir int, name string) error { return unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	current := new(newVersion(&stat))
	if current.isDirectory() {
		return current, nil, nil
	}
	file, err := patch.Local{}.Read(path, maxBytes)
	if err != nil {
		return nil, nil, err
	}
	current.Digest = fileio.ComputeDigest(file.Content, file.Mode)
	return current, file.Metadata, nil
}

func newPathOmission(path string, reason protocol.RestoreOmissionReason) protocol.RestoreOmission {
	message := "it could not be read, or was being written"
	switch reason {
	case protocol.RestoreOmissionReasonFileTooLarge:
		message = "it is larger than the limit for one file"
	case protocol.RestoreOmissionReasonWorkspaceTooLarge:
		message = "the snapshot reached its limit on total size or on time"
	case protocol.RestoreOmissionReasonProtected:
		message = "it is a protected path"
	case protocol.RestoreOmissionReasonTypeChanged:
		message = "it was changed to or from a directory"
	}
	return protocol.RestoreOmission{Path: &path, Reason: reason, Message: message}
}

func newSnapshotOmission(message string) protocol.RestoreOmission {
	return protocol.RestoreOmission{Reason: protocol.RestoreOmissionReasonSnapshotFailed, Message: strings.ToValidUTF8(message, "\uFFFD")}
}
