package tool

import (
	"context"
	"slices"
	"sync"

	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// SnapshotService takes workspace snapshots. A failure does not stop the turn: an undo reports it.
type SnapshotService interface {
	BeginSnapshot(ctx context.Context, params services.BeginSnapshotParams)
	EndSnapshot(params services.EndSnapshotParams)
}

// WorkspaceRecorder takes the two snapshots of one turn, if the turn can write. It is safe for concurrent use.
type WorkspaceRecorder struct {
	Service SnapshotService

	mu        sync.Mutex // held during the first snapshot, so that parallel calls wait for it
	begun     *services.BeginSnapshotParams
	remoteIDs []string
}

// SnapshotWorkspace must be called before a call writes to target. Only the first such call of a turn takes a snapshot.
func (c *Call) SnapshotWorkspace(ctx context.Context, target turnconfig.Target) {
	r := c.dispatcher.Workspace
	if r == nil || c.Snapshot.Thread.Ephemeral { // an ephemeral thread cannot be reverted
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !target.IsLocal() && !slices.Contains(r.remoteIDs, target.EnvironmentID) {
		r.remoteIDs = append(r.remoteIDs, target.EnvironmentID)
	}
	if r.begun != nil {
		return
	}
	r.begun = &services.BeginSnapshotParams{ThreadID: c.Snapshot.ThreadID, TurnID: c.Snapshot.TurnID, Sandbox: services.Unsandboxed()}
	if local, err := c.Snapshot.FindTarget(services.LocalEnvironmentID); err == nil {
		r.begun.Sandbox = local.Sandbox
	}
	r.Service.BeginSnapshot(ctx, *r.begun)
}

// EndTurn takes the second snapshot, if there was a first.
func (r *WorkspaceRecorder) EndTurn(listRunningSubAgents func() []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.begun == nil {
		return
	}
	params := services.EndSnapshotParams{ThreadID: r.begun.ThreadID, TurnID: r.begun.TurnID}
	for _, id := range r.remoteIDs {
		params.Omitted = append(params.Omitted, protocol.RestoreOmission{
			Reason: protocol.RestoreOmissionReasonRemoteEnvironment, Message: "changes in the remote environment " + id,
		})
	}
	for _, id := range listRunningSubAgents() {
		params.Omitted = append(params.Omitted, protocol.RestoreOmission{
			Reason:  protocol.RestoreOmissionReasonSubAgent,
			Message: "changes that the sub-agent " + id + " made after turn " + params.TurnID,
		})
	}
	r.Service.EndSnapshot(params)
}
