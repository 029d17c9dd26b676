package services

import "spindle/sdk/protocol"

// Methods of the exec plugin for workspace snapshots.
var (
	// ExecBeginSnapshot takes the snapshot before a turn's first write.
	ExecBeginSnapshot = newPrivateMethod[BeginSnapshotParams, protocol.Empty]("private/exec/beginSnapshot")

	// ExecEndSnapshot takes the snapshot at the end of that turn, and stores the difference.
	ExecEndSnapshot = newPrivateMethod[EndSnapshotParams, protocol.Empty]("private/exec/endSnapshot")

	// ExecRestoreFiles undoes the file changes of turns atomically.
	ExecRestoreFiles = newPrivateMethod[RestoreFilesParams, protocol.FileRestore]("private/exec/restoreFiles")

	// ExecRedoFiles undoes a thread's latest restore atomically.
	ExecRedoFiles = newPrivateMethod[protocol.ThreadRedoFilesParams, protocol.FileRestore]("private/exec/redoFiles")

	// ExecDeleteSnapshots deletes everything that a thread's snapshots stored.
	ExecDeleteSnapshots = newRepeatableMethod[ThreadRef, protocol.Empty]("private/exec/deleteSnapshots")
)

// Error kinds of a restore.
const (
	KindRestoreConflict = "restoreConflict"
	KindNothingToRedo   = "nothingToRedo"
)

// BeginSnapshotParams identifies a turn and its local workspace, which is Sandbox.Roots.
type BeginSnapshotParams struct {
	ThreadID string  `json:"threadId"`
	TurnID   string  `json:"turnId"`
	Sandbox  Sandbox `json:"sandbox"`
}

// EndSnapshotParams identifies a turn that has ended.
type EndSnapshotParams struct {
	ThreadID string `json:"threadId"`
	TurnID   string `json:"turnId"`

	// Omitted describes the turn's changes that no local snapshot can contain.
	Omitted []protocol.RestoreOmission `json:"omitted"`
}

// RestoreFilesParams lists the turns to undo, the newest first.
type RestoreFilesParams struct {
	ThreadID string   `json:"threadId"`
	TurnIDs  []string `json:"turnIds"`
	DryRun   bool     `json:"dryRun"`
}

// AllowsWrites reports whether a command in the sandbox may write any file.
func (s Sandbox) AllowsWrites() bool {
	_, isReadOnly := s.Policy.(*protocol.SandboxPolicyReadOnly)
	return !isReadOnly || len(s.Paths.Write) > 0
}
