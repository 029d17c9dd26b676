package live

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"spindle/plugins/thread/render"
	"spindle/plugins/thread/store"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// unstoredEndRetryDelay is the interval between attempts to store a turn's end after clients were notified of it.
const unstoredEndRetryDelay = 500 * time.Millisecond

func newFailedEnd(message string) services.End {
	return services.End{
		Status: protocol.TurnStatusFailed,
		Error:  &protocol.TurnError{Message: message, CodexErrorInfo: protocol.CodexErrorInfoOther},
	}
}

// AbortOpenTurn ends the open turn as interrupted and completes every open item. Use it when the turn plugin will not do so.
func (mut *Mutation) AbortOpenTurn() error {
	if mut.head.Turn != nil {
		mut.endTurn(services.End{Status: protocol.TurnStatusInterrupted})
	}
	mut.closeItems(true)
	return nil
}

func (mut *Mutation) endTurn(end services.End) {
	turn := mut.head.Turn
	mut.startTurn()
	mut.closeItems(false)
	mut.releaseHistory(len(turn.PendingHistory))
	for _, ref := range mut.head.Context.Unsent {
		if ref.TurnID == turn.ID {
			mut.queueStartedAndCompleted(mut.Tx.GetItem(mut.ThreadID, ref.Ordinal))
		}
	}
	ended := newRunningTurn(turn)
	ended.Status = end.Status
	ended.Error = end.Error
	ended.CompletedAt = new(mut.nowMs / 1000)
	ended.DurationMs = new(max(0, mut.nowMs-turn.StartedMs))
	body := mut.encode(ended)
	mut.Tx.EndTurn(mut.ThreadID, store.Turn{Ordinal: turn.Ordinal, Last: mut.head.Ordinal, Body: body})

	completed, failed := end.Status == protocol.TurnStatusCompleted, end.Status == protocol.TurnStatusFailed
	mut.head.Turn, mut.head.Waiting, mut.head.Failed = nil, nil, failed
	if failed {
		mut.queueStatusChange()
	}
	if failed && end.Error != nil {
		mut.queueNotification(protocol.ErrorEvent, protocol.ErrorNotification{ThreadID: mut.ThreadID, TurnID: turn.ID, Error: *end.Error})
	}
	// The parent agent reads a sub-agent's answer, so that answer is never unread for the user.
	if !mut.isSubAgent && (failed || completed && turn.Prompt+turn.Answer != 0) {
		state := store.NewReadState(mut.Tx.RecordTurnEnd(mut.ThreadID, mut.nowMs, turn.ID))
		mut.queueBroadcast(protocol.ThreadReadStateChangedEvent, protocol.ThreadReadStateChangedNotification{
			ThreadID: mut.ThreadID, ReadState: state,
		})
	} else {
		mut.Tx.RecordTurnEnd(mut.ThreadID, mut.nowMs, "")
	}
	mut.queueStatusChange()
	if completed && turn.Answer != 0 && mut.err == nil {
		body, mut.err = render.AppendTurn(nil, body, []store.Item{mut.Tx.GetItem(mut.ThreadID, turn.Answer)}, protocol.TurnItemsViewSummary)
	}
	params := render.EncodeTurnCompleted(mut.ThreadID, body)
	mut.outbox = append(mut.outbox, store.OutboxEntry{Method: protocol.TurnCompletedEvent.Name, Params: params})
	mut.shouldWake = completed && hasPendingWork(mut.Tx, mut.ThreadID, &mut.head)
}

// failTurnWithoutCommit fails the open turn while the store rejects writes, for example on a full disk; otherwise
// clients would wait forever. This is the only event that is sent before it is committed. Its notifications are computed
// in a transaction that is rolled back.
func (m *Manager) failTurnWithoutCommit(t *Thread, cause error) {
	end, mut := newFailedEnd(cause.Error()), t.newMutation()
	errRollBack := errors.New("rolled back")
	err := t.Store.Write(func(tx *store.Tx) error {
		mut.Tx = tx
		mut.endTurn(end)
		return cmp.Or(mut.err, errRollBack)
	})
	if !errors.Is(err, errRollBack) { // the store is unreadable too: send only the status and turn/completed
		mut = t.newMutation()
		mut.head.Turn, mut.head.Waiting, mut.head.Failed = nil, nil, true
		mut.queueStatusChange()
		mut.queueNotification(protocol.TurnCompletedEvent, t.newFailedTurnNotification(cause))
	}
	t.unstoredEnd = &end
	t.Store.SetUnstoredTurn(t.ID,
		&store.Turn{Ordinal: t.Head.Turn.Ordinal, Body: protocol.MustMarshal(t.newFailedTurnNotification(cause).Turn)})
	m.retryUnstoredEnd(t.ID)
	t.publishSnapshot(mut.status)
	isReadState := func(entry store.OutboxEntry) bool { return entry.Method == protocol.ThreadReadStateChangedEvent.Name }
	m.sendOutbox(t, slices.DeleteFunc(mut.outbox, isReadState))
}

// retryUnstoredEnd commits the turn's end once the store accepts writes again, so that other hosts can read it.
func (m *Manager) retryUnstoredEnd(id string) {
	time.AfterFunc(unstoredEndRetryDelay, func() {
		if err := m.storeUnstoredEnd(id); err != nil && !protocol.HasKind(err, services.KindThreadNotFound) {
			m.retryUnstoredEnd(id)
		}
	})
}

func (m *Manager) storeUnstoredEnd(id string) error {
	return m.withLoaded(id, func(t *Thread) error {
		if t.unstoredEnd == nil {
			return nil
		}
		return m.Commit(t, nil)
	})
}

func (t *Thread) clearUnstoredEnd() {
	if t.unstoredEnd != nil {
		t.Store.SetUnstoredTurn(t.ID, nil)
		t.unstoredEnd = nil
	}
}

func (t *Thread) newFailedTurnNotification(cause error) protocol.TurnCompletedNotification {
	turn := newRunningTurn(t.Head.Turn)
	turn.Status, turn.Error = protocol.TurnStatusFailed, newFailedEnd(cause.Error()).Error
	return protocol.TurnCompletedNotification{ThreadID: t.ID, Turn: turn}
}

// hasPendingWork reports whether an active goal or queued input requires another turn.
func hasPendingWork(tx *store.Tx, id string, head *store.Head) bool {
	return isGoalActive(head.Goal) || len(store.Queue.ListNames(tx, id)) > 0
}

// closeItems completes the open items with their stored content. An item that has a status is marked as failed.
func (mut *Mutation) closeItems(includeBackground bool) {
	for _, open := range slices.Clone(mut.head.OpenItems) {
		if open.Background && !includeBackground {
			continue
		}
		item, err := mut.Tx.GetItem(mut.ThreadID, open.Ordinal).Decode()
		mut.err = cmp.Or(mut.err, err)
		if mut.err != nil {
			return
		}
		switch item := item.(type) {
		case *protocol.ThreadItemCommandExecution:
			item.Status = protocol.CommandExecutionStatusFailed
		case *protocol.ThreadItemFileChange:
			item.Status = protocol.PatchApplyStatusFailed
		case *protocol.ThreadItemMcpToolCall:
			item.Status = protocol.McpToolCallStatusFailed
		case *protocol.ThreadItemDynamicToolCall:
			item.Status = protocol.DynamicToolCallStatusFailed
		case *protocol.ThreadItemCollabAgentToolCall:
			item.Status = protocol.CollabAgentToolCallStatusFailed
		}
		mut.completeItem(open.TurnID, item)
	}
}
