package session

import (
	"context"

	"spindle/plugins/turn/loop"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// UpdateThreadSettings changes the settings of later turns, and enforces at once
// any permission that change narrows. It calls onStored before thread/settings/updated.
func (m *Manager) UpdateThreadSettings(ctx context.Context, threadID string, change services.SettingsChange, onStored func()) error {
	s := m.lockSession(threadID)
	defer m.unlockSession(s)
	return s.updateSettings(ctx, change, onStored)
}

func (s *session) updateSettings(ctx context.Context, change services.SettingsChange, onStored func()) error {
	params := services.ConfigureParams{ThreadID: s.threadID, Change: change}
	configured, err := sdk.Invoke(ctx, s.manager.Plugin, services.ThreadConfigure, params)
	if err != nil {
		return err
	}
	if err := s.restrictThread(ctx, &change); err != nil {
		return err
	}
	onStored()
	if !configured.Changed {
		return nil
	}
	if s.activeTurn == nil {
		if err := s.loadThread(ctx); err != nil {
			return err
		}
	}
	return s.journal.Commit(services.Event{SettingsUpdated: true})
}

// UpdateTurnSettings changes the later steps of a running turn, and not its thread. It returns false if that turn is not active.
func (m *Manager) UpdateTurnSettings(ctx context.Context, threadID, turnID string, change services.SettingsChange) (bool, error) {
	s := m.lockAfterCancelledTurn(threadID)
	defer m.unlockSession(s)
	t, err := s.findTurn(ctx, turnID)
	if t == nil {
		return false, err
	}
	if change.ApprovalsReviewer != nil && *change.ApprovalsReviewer != protocol.ApprovalsReviewerUser {
		t.events.EmitWarning(loop.NoReviewerWarning)
	}
	return true, t.applySettingsChange(ctx, change)
}

// findTurn returns the active turn if its id is turnID, and otherwise nil. It fails if the thread is not loaded.
func (s *session) findTurn(ctx context.Context, turnID string) (*turn, error) {
	switch {
	case s.activeTurn == nil:
		_, err := s.manager.host.loadThreadState(ctx, s.threadID)
		return nil, err
	case s.activeTurn.id != turnID:
		return nil, nil
	}
	return s.activeTurn, nil
}

// resolveSettings returns the turn's settings with change validated and applied.
func (t *turn) resolveSettings(ctx context.Context, change services.SettingsChange) (*services.Settings, error) {
	snapshot := t.config.Load()
	params := services.SettleParams{Current: snapshot.Settings, Change: change, Overrides: snapshot.Thread.Overrides}
	return services.Adjust(ctx, t.session.manager.Plugin, params)
}

func (t *turn) applySettingsChange(ctx context.Context, change services.SettingsChange) error {
	settings, err := t.resolveSettings(ctx, change)
	if err == nil {
		t.config.Update(func(next *turnconfig.Snapshot) { next.Settings = settings })
	}
	return err
}

// AttachEnvironment adds an environment to the active turn and to its thread.
func (m *Manager) AttachEnvironment(ctx context.Context, params protocol.ThreadEnvironmentAttachParams) error {
	s := m.lockAfterCancelledTurn(params.ThreadID)
	defer m.unlockSession(s)
	t, err := s.findTurn(ctx, params.TurnID)
	if err != nil {
		return err
	}
	if t == nil {
		return protocol.InvalidRequest(kindNoActiveTurn, "environment attach turn is no longer active")
	}
	statusParams := protocol.EnvironmentStatusParams{EnvironmentID: params.EnvironmentID}
	status, err := sdk.Invoke(ctx, m.Plugin, protocol.EnvironmentStatus, statusParams)
	if err != nil {
		return err
	}
	if status.Status == protocol.EnvironmentStatusKindUnknown {
		return protocol.InvalidRequest(protocol.KindInvalidParams, "unknown turn environment id `%s`", params.EnvironmentID)
	}
	var change services.SettingsChange
	for _, existing := range t.config.Load().Environments() {
		if existing.EnvironmentID == params.EnvironmentID && existing.Cwd == params.Cwd {
			return nil
		}
		if existing.EnvironmentID == params.EnvironmentID {
			return protocol.InvalidRequest(protocol.KindInvalidParams, "duplicate turn environment id `%s`", params.EnvironmentID)
		}
		change.Environments = append(change.Environments, protocol.TurnEnvironmentParams{
			EnvironmentID: existing.EnvironmentID, Cwd: existing.Cwd, RuntimeWorkspaceRoots: existing.RuntimeWorkspaceRoots,
		})
	}
	change.Environments = append(change.Environments, protocol.TurnEnvironmentParams{EnvironmentID: params.EnvironmentID, Cwd: params.Cwd})
	if err := t.applySettingsChange(ctx, change); err != nil {
		return err
	}
	return s.updateSettings(ctx, change, func() {})
}
