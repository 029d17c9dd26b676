package thread

import (
	"cmp"
	"context"
	"slices"

	"spindle/plugins/thread/live"
	"spindle/plugins/thread/render"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// forkSource is the data that a fork copies, read from one snapshot of the source thread.
type forkSource struct {
	record      store.Thread
	head        store.Head
	settings    store.Settings
	transcript  store.Transcript
	attachments []protocol.ThreadAttachment
}

func (s *service) forkThread(
	ctx context.Context, call *sdk.Call, params protocol.ThreadForkParams, reply *sdk.Reply[protocol.ThreadForkResponse],
) error {
	if err := checkFork(&params); err != nil {
		return err
	}
	id, err := s.threads.ResolveID(params.ThreadID, params.Path)
	if err != nil {
		return err
	}
	var source forkSource
	err = s.threads.View(ctx, id, request.NewNoRolloutError, func(tx *store.Tx, record *store.Thread) error {
		return source.readSnapshot(tx, record, &params)
	})
	if err != nil {
		return err
	}
	overrides, inherited := map[string]protocol.Raw(params.Config), params.Config == nil || params.ExperimentalPredictionMode
	if inherited {
		s.threads.IfLoaded(id, "", func(t *live.Thread) error {
			overrides = t.Session.Overrides
			return nil
		})
	}
	resolved, err := s.threads.ResolveStoredSettings(ctx, source.settings, services.SettingsChange{
		Model:                 params.Model,
		ModelProvider:         params.ModelProvider,
		ServiceTier:           params.ServiceTier,
		Cwd:                   params.Cwd,
		WorkspaceRoots:        params.RuntimeWorkspaceRoots,
		ApprovalPolicy:        params.ApprovalPolicy,
		ApprovalsReviewer:     params.ApprovalsReviewer,
		SandboxMode:           params.Sandbox,
		Permissions:           params.Permissions,
		BaseInstructions:      params.BaseInstructions,
		DeveloperInstructions: params.DeveloperInstructions,
	}, overrides, inherited)
	if err != nil {
		return err
	}
	create := s.threads.NewCreateParams(call, resolved, params.Ephemeral)
	source.copyInto(create, &params)
	call.WaitForCapacity()
	return s.threads.Create(create, func(t *live.Thread, threadInfo protocol.Thread) error {
		var turns []byte
		if !params.ExcludeTurns {
			err := t.Store.Read(s.plugin.Context(), func(tx *store.Tx) error {
				turns = render.EncodeAllTurns(tx, t.ID)
				return nil
			})
			if err != nil {
				return err
			}
		}
		if err := t.Store.Sync(); err != nil {
			return err
		}
		call.SubscribeOnReply(t.ID)
		response := protocol.ThreadForkResponse(live.NewStartResponse(threadInfo, t.Settings))
		if err := render.SendResponse(reply, response, render.NewTurnsSplice(turns)); err != nil {
			return err
		}
		s.threads.NotifyUsage(call.Caller(), t)
		if !params.AttachToSource {
			sdk.Notify(s.plugin, sdk.ToAll, protocol.ThreadStartedEvent, protocol.ThreadStartedNotification{Thread: threadInfo})
		}
		s.threads.FinishLoad(t, &resolved)
		return nil
	})
}

func checkFork(params *protocol.ThreadForkParams) error {
	switch {
	case params.BeforeTurnID != nil && params.LastTurnID != nil:
		return request.NewInvalidRequestError("`beforeTurnId` cannot be combined with `lastTurnId`")
	case params.AttachToSource && (params.Ephemeral || params.DeferGoalContinuation):
		return request.NewInvalidRequestError("`attachToSource` cannot be combined with `ephemeral` or `deferGoalContinuation`")
	case params.DeferGoalContinuation && params.Ephemeral:
		return request.NewInvalidRequestError("`deferGoalContinuation` cannot be combined with `ephemeral`")
	case params.ExperimentalPredictionMode && !params.Ephemeral:
		return request.NewInvalidRequestError("`experimentalPredictionMode` requires `ephemeral: true`")
	}
	return nil
}

func (source *forkSource) readSnapshot(tx *store.Tx, record *store.Thread, params *protocol.ThreadForkParams) error {
	id := record.ID
	if record.Archived {
		return request.NewArchivedError(id)
	}
	source.record, source.settings, source.attachments = *record, tx.GetSettings(id), store.Attachments.List(tx, id)
	source.head, _, _ = tx.GetHead(id)
	endOrdinal := int64(store.MaxOrdinal)
	if turnID := cmp.Or(params.BeforeTurnID, params.LastTurnID); turnID != nil {
		turn, found := tx.FindTurn(id, *turnID)
		switch {
		case !found:
			return request.NewTurnNotFoundError(*turnID)
		case params.BeforeTurnID != nil:
			endOrdinal = turn.Ordinal
		case turn.Last == store.MaxOrdinal:
			return request.NewInvalidRequestError("lastTurnId '%s' identifies an in-progress turn", *turnID)
		default:
			for _, next := range tx.ListTurns(id, store.Span{From: turn.Ordinal + 1, Through: store.MaxOrdinal, Limit: 1}) {
				endOrdinal = next.Ordinal
			}
		}
	}
	if endOrdinal != store.MaxOrdinal {
		live.RewindHead(tx, id, &source.head, endOrdinal)
	}
	source.transcript = tx.ReadTranscript(id, endOrdinal)
	return nil
}

func (source *forkSource) copyInto(create *live.CreateParams, params *protocol.ThreadForkParams) {
	original, record := &source.record, &create.Record
	record.ForkedFromID, record.Name, record.ProjectID, record.Git = &original.ID, original.Name, original.ProjectID, original.Git
	record.HistoryMode = original.HistoryMode
	record.ThreadSource = cmp.Or(params.ThreadSource, original.ThreadSource)
	record.Daybreak = original.Daybreak
	if params.AttachToSource {
		record.AttachedTo = &original.ID
	}
	if slices.ContainsFunc(source.transcript, func(entry store.Entry) bool { return entry.Turn != nil }) {
		record.Preview, record.Listed, create.Head.Prompted = original.Preview, original.Listed, original.Listed
	}
	create.Transcript = source.transcript
	create.Head.Ordinal, create.Head.Context = source.head.Ordinal, source.head.Context
	create.Head.Turn, create.Head.OpenItems = source.head.Turn, source.head.OpenItems
	if params.DeferGoalContinuation && source.head.Goal != nil {
		create.Head.Goal = source.head.Goal
		create.Head.Goal.ThreadID = record.ID
	}
	create.Initialize = func(mut *live.Mutation) error {
		for _, attachment := range source.attachments {
			attachment.ID = protocol.NewID()
			store.Attachments.Append(mut.Tx, mut.ThreadID, store.FormatAttachmentName(attachment.AttachmentType, attachment.IdentityKey),
				attachment)
		}
		return mut.AbortOpenTurn()
	}
}
