package services

import "spindle/sdk/protocol"

// PatchParams is a patch in the `*** Begin Patch` format.
type PatchParams struct {
	Place
	Patch   string  `json:"patch"`
	Sandbox Sandbox `json:"sandbox"`

	// Edit, if set, is applied instead of Patch.
	Edit *FileEdit `json:"edit,omitzero"`

	// Approved lists the paths of [PatchPlan].Outside that the user has approved. They are not resolved again, so a
	// symbolic link created after the approval cannot redirect a write.
	Approved []string `json:"approved,omitzero"`

	// ExpectedDigests is [PatchPlan].Digests of the plan that was shown to the user.
	// If it is set and the patch would now do anything else, the patch fails.
	ExpectedDigests map[string]string `json:"expectedDigests,omitzero"`

	// ThreadID and TurnID identify the turn whose net diff includes the patch.
	ThreadID string `json:"threadId"`
	TurnID   string `json:"turnId"`
}

// FileEdit replaces OldText in one file. If OldText is empty, it creates or overwrites the file with NewText.
type FileEdit struct {
	Path       string `json:"path"`
	OldText    string `json:"oldText"`
	NewText    string `json:"newText"`
	ReplaceAll bool   `json:"replaceAll"` // otherwise OldText must occur exactly once
}

// PatchPlan describes the changes that a patch would make.
type PatchPlan struct {
	Changes []protocol.FileUpdateChange `json:"changes"`

	// Outside lists the paths that the sandbox would not let the patch write.
	Outside []string `json:"outside"`

	// Digests identifies, by real path, what the patch would do to each file.
	Digests map[string]string `json:"digests"`
}

// PatchResult describes an applied patch.
type PatchResult struct {
	// Summary has a line for each file: A, M or D, and the path.
	Summary string `json:"summary"`

	// TurnDiff is the net git-style diff of the turn's patches so far.
	TurnDiff string `json:"turnDiff"`
}
