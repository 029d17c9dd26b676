package snapshot

import (
	"cmp"
	"path/filepath"

	"spindle/sdk/protocol"
)

// change is the difference at one path. If Omission is set, it cannot be undone.
type change struct {
	Path     []byte                         `json:"path"` // it need not be UTF-8
	Before   *version                       `json:"before,omitzero"`
	After    *version                       `json:"after,omitzero"`
	Omission protocol.RestoreOmissionReason `json:"omission,omitzero"`
}

func diffTrees(before, after tree) (changes []change) {
	for path, old := range before {
		current := after[path]
		if old.isEqual(current) || old.isExcluded || current != nil && current.isExcluded {
			continue
		}
		if current != nil || after.provesAbsence(path) {
			changes = append(changes, newChange(path, old, current))
		}
	}
	for path, current := range after {
		if before[path] == nil && !current.isExcluded && before.provesAbsence(path) {
			changes = append(changes, newChange(path, nil, current))
		}
	}
	return changes
}

func newChange(path string, before, after *version) change {
	result := change{Path: []byte(path), Before: before, After: after, Omission: cmp.Or(before.getOmission(), after.getOmission())}
	if before != nil && after != nil && before.isDirectory() != after.isDirectory() {
		result.Omission = protocol.RestoreOmissionReasonTypeChanged
	}
	return result
}

// provesAbsence reports whether path, which t lacks, did not exist: its nearest ancestor in t is a directory that was listed.
func (t tree) provesAbsence(path string) bool {
	for path != "/" {
		path = filepath.Dir(path)
		if ancestor := t[path]; ancestor != nil {
			return ancestor.isDirectory() && !ancestor.isExcluded && ancestor.Omission == ""
		}
	}
	return true
}
