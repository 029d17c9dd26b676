package live

import (
	"context"
	"slices"

	"spindle/plugins/thread/codex"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// StopTurn interrupts the thread's turn, if one is open. The caller must not hold the thread's lock.
func (m *Manager) StopTurn(ctx context.Context, id string) error {
	var running bool
	m.IfLoaded(id, "", func(t *Thread) error {
		running = t.Head.Turn != nil
		return nil
	})
	if !running {
		return nil
	}
	_, err := sdk.Invoke(ctx, m.plugin, services.TurnStop, services.ThreadRef{ThreadID: id})
	if protocol.HasKind(err, protocol.KindPluginNotLoaded) {
		return nil
	}
	return err
}

// StopAndUnload interrupts the thread's turn and unloads it, then runs work while the lease is still held.
func (m *Manager) StopAndUnload(ctx context.Context, id string, work func(*Thread) error) error {
	if err := m.StopTurn(ctx, id); err != nil {
		return err
	}
	return m.WithLease(id, request.NewNoRolloutError, func(t *Thread) error {
		if err := m.unload(t); err != nil {
			return err
		}
		return work(t)
	})
}

// MarkDeleted deletes a leased thread that is not loaded. [store.Store.Purge] removes its rows later.
func (m *Manager) MarkDeleted(t *Thread) error {
	err := t.Store.Write(func(tx *store.Tx) error {
		tx.CheckLease(t.ID, m.owner)
		codex.MarkDeleted(tx, t.ID)
		tx.MarkDeleted(t.ID)
		return nil
	})
	if err == nil {
		t.Store = nil
	}
	return err
}

// RewindHead restores head to its state at the start of the turn with turnOrdinal.
func RewindHead(tx *store.Tx, id string, head *store.Head, turnOrdinal int64) {
	head.Context, head.Epoch, head.Turn = tx.GetTurnContext(id, turnOrdinal), protocol.NewID(), nil
	head.OpenItems = slices.DeleteFunc(head.OpenItems, func(open store.OpenItem) bool { return open.Ordinal > turnOrdinal })
}

// TruncateFrom deletes turn and all later turns, and restores the model's context to the start of turn.
func (mut *Mutation) TruncateFrom(turn store.Turn) {
	RewindHead(mut.Tx, mut.ThreadID, &mut.head, turn.Ordinal)
	mut.Tx.Truncate(mut.ThreadID, turn.Ordinal)
	mut.Tx.RequestErasure()
	mut.head.Continued, mut.head.Failed = true, false
	if len(mut.Tx.ListTurns(mut.ThreadID, store.Span{Through: store.MaxOrdinal, Limit: 1})) == 0 {
		mut.head.Prompted = false // the next prompt sets the preview
	}
	mut.Tx.EditThread(mut.ThreadID, func(record *store.Thread) {
		record.UpdatedMs = mut.nowMs
		if !mut.head.Prompted {
			record.Preview = ""
		}
		_, turnExists := mut.Tx.FindTurn(mut.ThreadID, record.Unread)
		if !turnExists && record.Unread != "" && record.Unread != store.UnreadFromStart {
			mut.queueBroadcast(protocol.ThreadReadStateChangedEvent, store.MarkUnread(record, ""))
		}
	})
	if mut.settings != nil { // the thread is loaded: clients expect the notifications of a reload
		mut.status = &protocol.ThreadStatusNotLoaded{}
		mut.queueBroadcast(protocol.ThreadStatusChangedEvent, protocol.ThreadStatusChangedNotification{
			ThreadID: mut.ThreadID, Status: mut.status,
		})
		mut.queueSettingsUpdate()
		mut.queueStatusChange()
	}
}
