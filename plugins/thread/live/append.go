package live

import (
	"cmp"
	"context"
	"slices"
	"time"

	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Append commits a batch of events, then sends their notifications. A batch whose Seq is already stored is ignored.
func (m *Manager) Append(ctx context.Context, _ *sdk.Call, params services.AppendParams) (appended services.Appended, err error) {
	err = m.withLoaded(params.ThreadID, func(t *Thread) error {
		if err := ctx.Err(); err != nil { // the caller may have exited, and its replacement may reuse this Seq
			return err
		}
		if params.Seq > t.Head.Seq {
			defer t.ackNotifications()()
			apply := func(mut *Mutation) error { return mut.applyEvents(params) }
			if err := retryIfConnectionLost(func() error { return m.Commit(t, apply) }); err != nil {
				endsOpenTurn := func(event services.Event) bool { return event.End != nil && t.isTurnOpen(event.TurnID) }
				if slices.ContainsFunc(params.Events, endsOpenTurn) {
					m.failTurnWithoutCommit(t, err)
				}
				return err
			}
		}
		appended = services.Appended{
			Mark: services.HistoryMark{Epoch: t.Head.Epoch, Length: t.Head.Context.HistoryLength}, Goal: t.Head.Goal,
		}
		return nil
	})
	return appended, err
}

func (mut *Mutation) applyEvents(params services.AppendParams) error {
	mut.head.Seq, mut.head.Continued = params.Seq, true
	for i := range params.Events {
		if err := mut.applyEvent(&params.Events[i]); err != nil {
			return err
		}
	}
	return nil
}

func (mut *Mutation) applyEvent(event *services.Event) error {
	inOpenTurn := mut.head.Turn != nil && mut.head.Turn.ID == event.TurnID
	switch {
	case event.SettingsUpdated:
		mut.queueSettingsUpdate()
	case event.Notice != nil:
		mut.outbox = append(mut.outbox, store.OutboxEntry{Method: event.Notice.Method, Params: event.Notice.Params})
	case event.Charge != nil: // recorded even if this plugin has already ended the turn
		mut.Tx.AddCharge(mut.ThreadID, *event.Charge, time.Now())
	case event.ItemCompleted != nil:
		mut.completeItem(event.TurnID, event.ItemCompleted)
	case event.SendPrompt != "":
		mut.sendPrompt(event.SendPrompt)
	case event.End != nil && !inOpenTurn: // this plugin has already ended the turn
	case !inOpenTurn && (event.TurnID != "" || event.History == nil && event.Compacted == nil):
		return protocol.InvalidRequest(services.KindTurnNotOpen, "turn %q is not open on thread %s", event.TurnID, mut.ThreadID)
	case event.Compacted != nil:
		mut.head.Epoch, mut.head.Context.HistoryLength = protocol.NewID(), 0
		mut.AddHistory(event.Compacted)
	case event.History != nil:
		mut.AddHistory(event.History)
	case event.Hold != nil:
		mut.head.Turn.PendingHistory = slices.Concat(mut.head.Turn.PendingHistory, event.Hold)
	case event.Release > 0:
		mut.releaseHistory(event.Release)
	case event.Begin:
		mut.startTurn()
	case event.StorePrompt != nil:
		mut.storePrompt(event.StorePrompt)
	case event.ItemStarted != nil:
		mut.startItem(event.ItemStarted)
	case event.Background != "":
		if i := mut.findOpenItem(event.TurnID, event.Background); i >= 0 {
			mut.head.OpenItems[i].Background = true
		}
	case event.Usage != nil:
		mut.addUsage(event.Usage)
	case event.End != nil:
		mut.endTurn(*event.End)
	}
	return nil
}

// AddHistory appends items to the model's history.
func (mut *Mutation) AddHistory(items []protocol.Raw) {
	for _, item := range items {
		mut.Tx.AddHistory(mut.ThreadID, mut.head.AllocateOrdinal(), item)
	}
	mut.head.Context.HistoryLength += len(items)
}

// releaseHistory moves the first count items of the turn's pending history into the model's history.
func (mut *Mutation) releaseHistory(count int) {
	turn := mut.head.Turn
	count = min(count, len(turn.PendingHistory))
	mut.AddHistory(turn.PendingHistory[:count])
	turn.PendingHistory = turn.PendingHistory[count:]
}

func (mut *Mutation) startTurn() {
	turn := mut.head.Turn
	if turn.Started {
		return
	}
	turn.Started, mut.head.Failed = true, false
	mut.queueStatusChange()
	if turn.FromQueue {
		mut.queueNotification(protocol.ThreadQueueChangedEvent, protocol.ThreadQueueChangedNotification{ThreadID: mut.ThreadID})
	}
	mut.queueNotification(protocol.TurnStartedEvent, protocol.TurnStartedNotification{ThreadID: mut.ThreadID, Turn: newRunningTurn(turn)})
}

// encodeItem sets the timestamps of item and encodes it. completedMs is 0 for an open item, which is not indexed for search.
func (mut *Mutation) encodeItem(item protocol.ThreadItem, turnID string, ordinal, startedMs, completedMs int64) store.Item {
	item.SetStartedAtMs(&startedMs)
	item.SetCompletedAtMs(protocol.NullIfZero(completedMs))
	stored, err := store.NewItem(ordinal, turnID, item)
	mut.err = cmp.Or(mut.err, err)
	if completedMs == 0 {
		stored.Text = ""
	}
	return stored
}

// addItem appends item to the open turn.
func (mut *Mutation) addItem(item protocol.ThreadItem, completedMs int64) store.Item {
	turn := mut.head.Turn
	turn.LastItem = mut.head.AllocateOrdinal()
	stored := mut.encodeItem(item, turn.ID, turn.LastItem, mut.nowMs, completedMs)
	if stored.Kind == store.KindAnswer {
		turn.Answer = stored.Ordinal
	}
	mut.Tx.AddItem(mut.ThreadID, stored)
	return stored
}

func (mut *Mutation) storePrompt(prompt *protocol.ThreadItemUserMessage) (ordinal int64) {
	stored := mut.addItem(prompt, mut.nowMs)
	mut.head.Context.Unsent = append(mut.head.Context.Unsent, stored.ItemRef)
	mut.setPreview(stored.Text)
	return stored.Ordinal
}

func (mut *Mutation) setPreview(text string) {
	if !mut.head.Prompted {
		mut.head.Prompted = true
		mut.Tx.EditThread(mut.ThreadID, func(record *store.Thread) { record.SetPreview(text) })
	}
}

// sendPrompt marks the prompt with id as sent to the model, and moves it to the end of its turn.
func (mut *Mutation) sendPrompt(id string) {
	unsent := mut.head.Context.Unsent
	i := slices.IndexFunc(unsent, func(ref store.ItemRef) bool { return ref.ID == id })
	if i < 0 {
		return
	}
	ref := unsent[i]
	mut.head.Context.Unsent = slices.Delete(unsent, i, i+1)
	turn := mut.head.Turn
	if turn == nil || turn.ID != ref.TurnID {
		return
	}
	if turn.LastItem != ref.Ordinal {
		turn.LastItem = mut.head.AllocateOrdinal()
		mut.Tx.MoveItem(mut.ThreadID, ref.Ordinal, turn.LastItem)
	}
	if turn.Prompt == ref.Ordinal {
		turn.Prompt = turn.LastItem
	}
	mut.queueStartedAndCompleted(mut.Tx.GetItem(mut.ThreadID, turn.LastItem))
}

func (mut *Mutation) queueStartedAndCompleted(item store.Item) {
	mut.queueItemNotification(protocol.ItemStartedEvent.Name, item)
	mut.queueItemNotification(protocol.ItemCompletedEvent.Name, item)
}

func (mut *Mutation) findOpenItem(turnID, itemID string) int {
	return slices.IndexFunc(mut.head.OpenItems, func(open store.OpenItem) bool { return open.ID == itemID && open.TurnID == turnID })
}

func (mut *Mutation) startItem(item protocol.ThreadItem) {
	stored := mut.addItem(item, 0)
	mut.head.OpenItems = append(mut.head.OpenItems, store.OpenItem{ItemRef: stored.ItemRef, StartedMs: mut.nowMs})
	mut.queueItemNotification(protocol.ItemStartedEvent.Name, stored)
}

// completeItem stores the final state of item. If item is not open and its turn has ended or was reverted, it is ignored.
func (mut *Mutation) completeItem(turnID string, item protocol.ThreadItem) {
	if i := mut.findOpenItem(turnID, item.GetID()); i >= 0 {
		open := mut.head.OpenItems[i]
		mut.head.OpenItems = slices.Delete(mut.head.OpenItems, i, i+1)
		stored := mut.encodeItem(item, turnID, open.Ordinal, open.StartedMs, mut.nowMs)
		mut.Tx.CompleteItem(mut.ThreadID, stored)
		mut.queueItemNotification(protocol.ItemCompletedEvent.Name, stored)
	} else if turn := mut.head.Turn; turn != nil && turn.ID == turnID {
		mut.queueStartedAndCompleted(mut.addItem(item, mut.nowMs))
	}
}

func (mut *Mutation) addUsage(usage *services.Usage) {
	total, last := protocol.Deref(mut.head.Context.Usage).Total, usage.Last
	if !usage.Estimate {
		total = services.AddTokens(total, last)
	}
	mut.head.Context.Usage = &protocol.ThreadTokenUsage{Total: total, Last: last, ModelContextWindow: usage.ContextWindow}
	mut.head.Context.UsageTurnID = mut.head.Turn.ID
	mut.queueNotification(protocol.ThreadTokenUsageUpdatedEvent, newUsageNotification(mut.ThreadID, &mut.head))
	if !usage.Estimate {
		mut.chargeGoal(max(0, last.InputTokens-last.CachedInputTokens) + last.OutputTokens)
	}
}

func newUsageNotification(id string, head *store.Head) protocol.ThreadTokenUsageUpdatedNotification {
	return protocol.ThreadTokenUsageUpdatedNotification{ThreadID: id, TurnID: head.Context.UsageTurnID, TokenUsage: *head.Context.Usage}
}
