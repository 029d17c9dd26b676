package session

import (
	"context"
	"errors"

	"spindle/internal/panics"
	"spindle/plugins/turn/prompt"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// SubmitInput starts a turn, or steers the active one. It calls onAccepted once
// the input is durable, and before any event that results from it.
func (m *Manager) SubmitInput(ctx context.Context, params protocol.TurnStartParams, onAccepted func(protocol.Turn)) error {
	_, err := m.submitToTurn(ctx, params, onAccepted)
	return err
}

// RunTextTurn submits text, waits for the turn to end, and returns its final message. The turn continues if ctx ends.
func (m *Manager) RunTextTurn(ctx context.Context, threadID, text string) (string, error) {
	t, err := m.submitToTurn(ctx, protocol.TurnStartParams{ThreadID: threadID, Input: newTextContent(text)}, func(protocol.Turn) {})
	if err != nil {
		return "", err
	}
	select {
	case <-t.done:
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if t.end.Error != nil {
		return "", errors.New(t.end.Error.Message)
	}
	if t.end.Status == protocol.TurnStatusInterrupted {
		return "", errInterrupted
	}
	return t.runner.FinalMessage(), nil
}

func (m *Manager) submitToTurn(ctx context.Context, params protocol.TurnStartParams, onAccepted func(protocol.Turn)) (*turn, error) {
	message, err := newPrompt(params.Input, params.ClientUserMessageID)
	if err != nil {
		return nil, err
	}
	toolOutput, err := newToolOutputInput(params)
	if err != nil {
		return nil, err
	}
	input := clientInput{
		Input: toolOutput, context: params.AdditionalContext,
		metadata: params.ResponsesapiClientMetadata, metadataPatch: params.ResponsesapiClientMetadataPatch,
	}
	s := m.lockAfterCancelledTurn(params.ThreadID)
	defer m.unlockSession(s)

	t := s.activeTurn
	if t == nil {
		t, err = s.startTurn(ctx, params, message, input)
	} else {
		input.Prompt = message
		err = s.steerWithOverrides(ctx, extractOverrides(params), input)
	}
	if err != nil {
		return nil, err
	}
	return t, t.acknowledgeInput(func() { onAccepted(t.admitted) })
}

// startTurn admits a turn for message, passes input to acceptInput, and starts the loop.
func (s *session) startTurn(
	ctx context.Context, params protocol.TurnStartParams, message *protocol.ThreadItemUserMessage, input clientInput,
) (*turn, error) {
	overrides := extractOverrides(params)
	t, err := s.admitTurn(ctx, services.AdmitParams{Prompt: message, Change: overrides, RootTurnID: protocol.Deref(params.RootTurnID)})
	if err != nil {
		return nil, err
	}
	t.applyTurnOptions(params)
	s.grants.ClearIfNarrowed(t.config.Load().Settings)
	if turnconfig.ChangesPermissions(overrides) {
		s.manager.restrictSubAgents(s.threadID, overrides)
	}
	err = t.acceptInput(input)
	t.start(t.runner.RunLoop) // also after an error, which has cancelled the turn, so that its end is stored
	return t, err
}

// steerWithOverrides applies overrides, which may be nil, to the thread, and passes input to the active turn's acceptInput.
func (s *session) steerWithOverrides(ctx context.Context, overrides *services.SettingsChange, input clientInput) error {
	if err := s.activeTurn.checkSteerable(); err != nil {
		return err
	}
	if overrides != nil {
		if err := s.updateSettings(ctx, *overrides, func() {}); err != nil {
			return err
		}
	}
	return s.activeTurn.acceptInput(input)
}

// extractOverrides returns the thread settings that turn/start changes, or nil if it changes none.
func extractOverrides(params protocol.TurnStartParams) *services.SettingsChange {
	change := services.SettingsChange{
		Model: params.Model, Cwd: params.Cwd, ApprovalPolicy: params.ApprovalPolicy, ApprovalsReviewer: params.ApprovalsReviewer,
		SandboxPolicy: params.SandboxPolicy, Permissions: params.Permissions, Effort: params.Effort, Summary: params.Summary,
		ServiceTier: params.ServiceTier, Personality: params.Personality, CollaborationMode: params.CollaborationMode,
		MultiAgentMode: params.MultiAgentMode, Environments: params.Environments, WorkspaceRoots: params.RuntimeWorkspaceRoots,
		DisabledPluginIDs: params.DisabledPluginIDs,
	}
	if change.IsEmpty() {
		return nil
	}
	return &change
}

// applyTurnOptions applies the parameters of turn/start that affect only the new turn and not its thread.
func (t *turn) applyTurnOptions(params protocol.TurnStartParams) {
	t.config.Update(func(next *turnconfig.Snapshot) {
		if !protocol.IsNull(params.OutputSchema) {
			next.OutputSchema = params.OutputSchema
		}
		next.Metadata.ParentTurnID = protocol.Deref(params.ParentTurnID)
		next.Metadata.Trigger = protocol.Deref(params.TurnTrigger)
	})
	if params.ServiceTierForTurn != nil {
		t.config.UpdateSettings(func(settings *services.Settings) { settings.ServiceTier = params.ServiceTierForTurn })
	}
}

// StartQueuedTurn starts a turn for a queued submission. It calls onAdmitted before the turn's first event.
func (m *Manager) StartQueuedTurn(ctx context.Context, params protocol.ThreadQueueStartParams, onAdmitted func(protocol.Turn)) error {
	s := m.lockAfterCancelledTurn(params.ThreadID)
	defer m.unlockSession(s)
	t, err := s.admitTurn(ctx, services.AdmitParams{Source: services.FromQueue, QueuedID: protocol.Deref(params.QueuedSubmissionID)})
	if err != nil {
		return err
	}
	onAdmitted(t.admitted)
	t.start(t.runner.RunLoop)
	return nil
}

// ScheduleNextTurn starts, in the background, a turn for queued input or an active goal if the thread is idle.
func (m *Manager) ScheduleNextTurn(threadID string) {
	markIdle := m.Plugin.Busy()
	go panics.Log(func() {
		defer markIdle()
		s := m.lockAfterCancelledTurn(threadID)
		defer m.unlockSession(s)
		if s.activeTurn != nil || m.isDraining.Load() {
			return
		}
		t, err := s.admitTurn(m.Plugin.Context(), services.AdmitParams{Source: services.FromNext})
		switch {
		case err == nil:
			isGoalTurn := !t.inbox.RequiresResponse()
			t.config.Update(func(next *turnconfig.Snapshot) { next.IsGoalTurn = isGoalTurn })
			t.start(t.runner.RunLoop)
		case !protocol.HasKind(err, services.KindNothingToRun) && !protocol.HasKind(err, services.KindThreadNotFound):
			m.Plugin.Log().Warn("cannot start a queued or goal turn", "thread", threadID, "error", err)
		}
	})
}

// HasActiveTurn reports whether a turn of the thread is running.
func (m *Manager) HasActiveTurn(threadID string) bool { return m.findActiveTurn(threadID) != nil }

// StartCompaction interrupts the active turn, if any, and starts one that compacts the history.
// It calls onAdmitted before that turn's first event.
func (m *Manager) StartCompaction(ctx context.Context, threadID string, onAdmitted func()) error {
	s := m.interruptAndLock(threadID)
	defer m.unlockSession(s)
	t, err := s.admitTurn(ctx, services.AdmitParams{})
	if err != nil {
		return err
	}
	onAdmitted()
	t.nonSteerableKind = protocol.NonSteerableTurnKindCompact
	t.start(t.runner.RunCompaction)
	return nil
}

// StartReview interrupts the active turn, if any, and starts a review. It calls onAdmitted before the review's first event.
func (m *Manager) StartReview(ctx context.Context, params protocol.ReviewStartParams, onAdmitted func(protocol.Turn)) error {
	task, err := prompt.NewReviewTask(params.Target)
	if err != nil {
		return err
	}
	request, err := newPrompt(newTextContent(task.Request), nil)
	if err != nil {
		return err
	}
	s := m.interruptAndLock(params.ThreadID)
	defer m.unlockSession(s)
	t, err := s.admitTurn(ctx, services.AdmitParams{Prompt: request})
	if err != nil {
		return err
	}
	admitted := t.admitted
	admitted.Items = []protocol.ThreadItem{&protocol.ThreadItemUserMessage{ID: t.id, Content: newTextContent(task.Label)}}
	onAdmitted(admitted)
	t.nonSteerableKind = protocol.NonSteerableTurnKindReview
	t.inbox.TakeAll() // the reviewer gets the request directly, and stale prompts remain stored for the next turn
	t.events.EmitCompletedItem(&protocol.ThreadItemEnteredReviewMode{ID: protocol.NewID(), Review: task.Label})
	t.start(func(ctx context.Context) error { return t.runner.RunReview(ctx, request.ID, task) })
	return nil
}
