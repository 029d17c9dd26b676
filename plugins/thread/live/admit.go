package live

import (
	"cmp"
	"context"
	"slices"

	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Admit stores a new turn and its prompt, and returns the history that the caller has not cached. It is idempotent per turn id.
func (m *Manager) Admit(ctx context.Context, _ *sdk.Call, params services.AdmitParams) (admission services.Admission, err error) {
	err = m.withResolvedSettings(ctx, params.ThreadID, params.Change, services.Settle, func(t *Thread, settings *services.Settings) error {
		if err := ctx.Err(); err != nil { // the caller may have exited, and its replacement admitted another turn
			return err
		}
		if t.isTurnOpen(params.TurnID) {
			return t.Store.Read(ctx, func(tx *store.Tx) error {
				admission, err = t.repeatAdmission(tx, params.Known)
				return err
			})
		}
		if params.Known.Epoch == "" { // a restarted turn plugin has received no reply yet
			t.sentAtLastReply = 0
		}
		defer t.ackNotifications()()
		wasPrompted := t.Head.Prompted
		err := m.Commit(t, func(mut *Mutation) (err error) {
			admission.Prompt, err = mut.admitTurn(params, settings)
			if err != nil {
				return err
			}
			admission.State.History, err = readHistory(mut.Tx, t.ID, &mut.head, params.Known)
			return err
		})
		if err != nil {
			return err
		}
		if !wasPrompted && t.Head.Prompted && !t.Session.Ephemeral {
			go m.recordGitInfo(t.ID, t.Settings.Cwd)
		}
		admission.Turn, admission.State = newPendingTurn(t.Head.Turn), t.buildState(admission.State.History)
		return nil
	})
	return admission, err
}

func (mut *Mutation) admitTurn(params services.AdmitParams, settings *services.Settings) (*protocol.ThreadItemUserMessage, error) {
	prompt, fromQueue, err := mut.takePrompt(params)
	if err != nil {
		return nil, err
	}
	if mut.head.Turn != nil {
		mut.endTurn(newFailedEnd("the turn was lost before it ended"))
		mut.shouldWake = false
	}
	if settings != mut.settings {
		mut.saveSettings(settings)
		mut.queueSettingsUpdate()
	}
	turn := &store.OpenTurn{
		ID: params.TurnID, RootID: params.RootTurnID, Ordinal: mut.head.AllocateOrdinal(), StartedMs: mut.nowMs,
		FromQueue: fromQueue,
	}
	mut.Tx.AddTurn(mut.ThreadID,
		store.Turn{ID: turn.ID, Ordinal: turn.Ordinal, Last: store.MaxOrdinal, Body: mut.encode(newRunningTurn(turn))}, mut.head.Context)
	mut.head.Turn, mut.head.Continued = turn, true
	mut.Tx.RecordTurnStart(mut.ThreadID, mut.nowMs)
	if prompt != nil {
		turn.Prompt = mut.storePrompt(prompt)
	} else if goal := mut.head.Goal; goal != nil && params.Source == services.FromNext {
		mut.setPreview(goal.Objective)
	}
	return prompt, nil
}

// takePrompt returns the caller's prompt, or removes one from the queue. A turn that continues a goal has no prompt.
func (mut *Mutation) takePrompt(params services.AdmitParams) (prompt *protocol.ThreadItemUserMessage, fromQueue bool, err error) {
	if params.Source == services.FromCaller {
		return params.Prompt, false, nil
	}
	id := params.QueuedID
	if names := store.Queue.ListNames(mut.Tx, mut.ThreadID); id == "" && len(names) > 0 {
		id = names[0]
	}
	if queued, found := store.Queue.Get(mut.Tx, mut.ThreadID, id); found {
		store.Queue.Delete(mut.Tx, mut.ThreadID, id)
		prompt = &protocol.ThreadItemUserMessage{
			ID: protocol.NewID(), ClientID: protocol.NullIfZero(queued.ClientUserMessageID), Content: queued.Input,
		}
		return prompt, true, nil
	}
	switch {
	case id != "":
		return nil, false, protocol.InvalidRequest(services.KindNothingToRun, "queued submission not found: %s", id)
	case params.Source == services.FromNext && isGoalActive(mut.head.Goal):
		return nil, false, nil
	}
	return nil, false, protocol.InvalidRequest(services.KindNothingToRun, "queue is empty")
}

// repeatAdmission rebuilds the reply for a turn that is already open.
func (t *Thread) repeatAdmission(tx *store.Tx, known services.HistoryMark) (admission services.Admission, err error) {
	if ordinal := t.Head.Turn.Prompt; ordinal != 0 {
		if err := protocol.Unmarshal(tx.GetItem(t.ID, ordinal).Body, &admission.Prompt); err != nil {
			return admission, err
		}
	}
	history, err := readHistory(tx, t.ID, &t.Head, known)
	admission.Turn, admission.State = newPendingTurn(t.Head.Turn), t.buildState(history)
	return admission, err
}

// LoadState returns the state of a loaded thread.
func (m *Manager) LoadState(ctx context.Context, _ *sdk.Call, params services.LoadParams) (state services.ThreadState, err error) {
	err = m.withLoaded(params.ThreadID, func(t *Thread) error {
		state = t.buildState(services.History{})
		if params.NoHistory {
			return nil
		}
		return t.Store.Read(ctx, func(tx *store.Tx) (err error) {
			state.History, err = readHistory(tx, t.ID, &t.Head, params.Known)
			return err
		})
	})
	return state, err
}

func (t *Thread) buildState(history services.History) services.ThreadState {
	return services.ThreadState{
		SessionID: t.lineage.sessionID, ParentID: t.lineage.parentID, Depth: t.lineage.depth, Originator: t.lineage.originator,
		Ephemeral: t.Session.Ephemeral, Settings: *t.Settings, Overrides: t.Session.Overrides,
		Usage: t.Head.Context.Usage, Goal: t.Head.Goal, ActiveTurnID: protocol.Deref(t.Head.Turn).ID, Seq: t.Head.Seq, History: history,
	}
}

// readHistory returns the model's history after known, or all of it if known belongs to another epoch.
func readHistory(tx *store.Tx, id string, head *store.Head, known services.HistoryMark) (services.History, error) {
	history := services.History{From: services.HistoryMark{Epoch: head.Epoch}}
	if known.Epoch == head.Epoch && known.Length >= 0 && known.Length <= head.Context.HistoryLength {
		history.From = known
	}
	if missingCount := head.Context.HistoryLength - history.From.Length; missingCount > 0 {
		history.Items = tx.ListRecentHistory(id, missingCount)
	}
	for _, ref := range head.Context.Unsent {
		if ref.Ordinal == protocol.Deref(head.Turn).Prompt {
			continue
		}
		var prompt *protocol.ThreadItemUserMessage
		if err := protocol.Unmarshal(tx.GetItem(id, ref.Ordinal).Body, &prompt); err != nil {
			return history, err
		}
		history.Unsent = append(history.Unsent, prompt)
	}
	return history, nil
}

// newPendingTurn returns the turn for the reply to turn/start, which has no start time.
func newPendingTurn(turn *store.OpenTurn) protocol.Turn {
	return protocol.Turn{
		ID: turn.ID, RootTurnID: new(cmp.Or(turn.RootID, turn.ID)), ItemsView: protocol.TurnItemsViewNotLoaded,
		Status: protocol.TurnStatusInProgress,
	}
}

func newRunningTurn(turn *store.OpenTurn) protocol.Turn {
	running := newPendingTurn(turn)
	running.StartedAt = new(turn.StartedMs / 1000)
	return running
}

// SetWaiting sets or clears one flag of a thread's active status.
func (m *Manager) SetWaiting(_ context.Context, _ *sdk.Call, params services.WaitingParams) (protocol.Empty, error) {
	return protocol.Empty{}, m.withLoaded(params.ThreadID, func(t *Thread) error {
		return m.Commit(t, func(mut *Mutation) error {
			mut.head.Waiting = slices.DeleteFunc(mut.head.Waiting, func(w store.WaitFlag) bool { return w.Key == params.Key })
			if params.Flag != "" {
				mut.head.Waiting = append(mut.head.Waiting, store.WaitFlag{Key: params.Key, Flag: params.Flag, Plugin: params.Plugin})
			}
			mut.queueStatusChange()
			return nil
		})
	})
}
