package session

import (
	"context"
	"fmt"

	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/services"
)

// restrictThread enforces what a stored change narrows on the thread's active turn,
// its grants and its sub-agents. What the change widens takes effect in the next turn.
func (s *session) restrictThread(ctx context.Context, change *services.SettingsChange) error {
	if !turnconfig.ChangesPermissions(change) {
		return nil
	}
	s.restrictActiveTurn(change)
	s.manager.restrictSubAgents(s.threadID, change)
	if s.activeTurn != nil || s.grants.IsEmpty() {
		return nil
	}
	state, err := s.manager.host.loadThreadState(ctx, s.threadID)
	if err == nil {
		s.grants.ClearIfNarrowed(&state.Settings)
	}
	return err
}

// restrictActiveTurn narrows the permissions of the active turn, if any. A turn that cannot be narrowed fails.
func (s *session) restrictActiveTurn(change *services.SettingsChange) {
	t := s.activeTurn
	if t == nil {
		return
	}
	permissions := services.SettingsChange{
		ApprovalPolicy: change.ApprovalPolicy, SandboxPolicy: change.SandboxPolicy, Permissions: change.Permissions,
	}
	// The turn stays in its working directory, so the workspace roots of another one do not apply.
	if change.Cwd == nil || *change.Cwd == t.config.Load().Settings.Cwd {
		permissions.WorkspaceRoots = change.WorkspaceRoots
	}
	requested, err := t.resolveSettings(t.ctx, permissions)
	if err != nil {
		t.cancel(fmt.Errorf("cannot apply the new permissions to the running turn: %w", err))
		return
	}
	t.config.Restrict(requested)
	t.approver.ClearGrantsIfNarrowed(requested)
}

// restrictSubAgents narrows the active turns of all descendants of a thread. It locks sessions from parent to child.
func (m *Manager) restrictSubAgents(parentID string, change *services.SettingsChange) {
	for _, childID := range m.SubAgents.ListChildren(parentID) {
		m.restrictSubAgent(childID, change)
	}
}

func (m *Manager) restrictSubAgent(threadID string, change *services.SettingsChange) {
	s := m.lockSession(threadID)
	defer m.unlockSession(s)
	s.restrictActiveTurn(change)
	m.restrictSubAgents(threadID, change)
}
