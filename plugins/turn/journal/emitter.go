package journal

import (
	"fmt"
	"slices"
	"sync/atomic"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Emitter writes the events of one turn to its thread's journal. It is safe for
// concurrent use. An item must not be modified after it has been passed in.
type Emitter struct {
	journal *Journal
	turnID  string
	diff    atomic.Pointer[string]
}

// NewEmitter returns the emitter of a turn.
func (j *Journal) NewEmitter(turnID string) *Emitter { return &Emitter{journal: j, turnID: turnID} }

// ThreadID returns the id of the turn's thread.
func (e *Emitter) ThreadID() string { return e.journal.threadID }

// TurnID returns the id of the turn.
func (e *Emitter) TurnID() string { return e.turnID }

// Enqueue adds events to the next append, and does not wait for it.
func (e *Emitter) Enqueue(events ...services.Event) { e.journal.enqueue(e.setTurnID(events)...) }

// Commit is [Journal.Commit] for events of this turn. A failure also ends the turn.
func (e *Emitter) Commit(events ...services.Event) error {
	return e.journal.Commit(e.setTurnID(events)...)
}

// Flush calls [Journal.Flush].
func (e *Emitter) Flush() { e.journal.Flush() }

// GetGoal returns the thread's goal after all enqueued usage has been counted against it.
func (e *Emitter) GetGoal() *protocol.ThreadGoal { return e.journal.getGoal() }

func (e *Emitter) setTurnID(events []services.Event) []services.Event {
	for i := range events {
		events[i].TurnID = e.turnID
	}
	return events
}

// StartItem commits item/started, so that the item's deltas and server requests follow it.
func (e *Emitter) StartItem(item protocol.ThreadItem) error {
	return e.Commit(services.Event{ItemStarted: item})
}

// CompleteItem enqueues item/completed.
func (e *Emitter) CompleteItem(item protocol.ThreadItem) {
	e.Enqueue(services.Event{ItemCompleted: item})
}

// EmitCompletedItem enqueues both item/started and item/completed.
func (e *Emitter) EmitCompletedItem(item protocol.ThreadItem) {
	e.Enqueue(services.Event{ItemStarted: item}, services.Event{ItemCompleted: item})
}

// EnqueueNotification enqueues a notification that is delivered in order with the stored events.
func (e *Emitter) EnqueueNotification[P any](notification protocol.Notification[P], params P) {
	e.Enqueue(NewNotificationEvent(notification, params))
}

// NewNotificationEvent wraps a notification in an event.
func NewNotificationEvent[P any](notification protocol.Notification[P], params P) services.Event {
	return services.Event{Notice: &services.Notice{Method: notification.Name, Params: protocol.MustMarshal(params)}}
}

// EmitWarning enqueues a warning for the user.
func (e *Emitter) EmitWarning(message string) {
	e.EnqueueNotification(protocol.WarningEvent, protocol.WarningNotification{Message: message, ThreadID: &e.journal.threadID})
}

// EmitDiff enqueues turn/diff/updated with the turn's cumulative diff.
func (e *Emitter) EmitDiff(diff string) {
	e.diff.Store(&diff)
	params := protocol.TurnDiffUpdatedNotification{ThreadID: e.ThreadID(), TurnID: e.turnID, Diff: diff}
	e.EnqueueNotification(protocol.TurnDiffUpdatedEvent, params)
}

// RepeatDiff emits the latest diff again, if there is one.
func (e *Emitter) RepeatDiff() {
	if diff := e.diff.Load(); diff != nil {
		e.EmitDiff(*diff)
	}
}

// SendProgress sends a notification about a started item directly to the subscribers, bypassing the queue and the store.
func (e *Emitter) SendProgress[P any](notification protocol.Notification[P], params P) {
	e.journal.transport.NotifySubscribers(e.ThreadID(), protocol.Notification[protocol.Raw](notification), protocol.MustMarshal(params))
}

// NewDeltaSender returns a function that is [Emitter.SendProgress] for the text deltas
// of one item. The other fields are encoded once, since a long message has thousands of deltas.
func (e *Emitter) NewDeltaSender[P any](notification protocol.Notification[P], itemID string) func(delta string) {
	const format = `{"threadId":%s,"turnId":%s,"itemId":%s,"delta":`
	prefix := fmt.Appendf(nil, format, protocol.MustMarshal(e.ThreadID()), protocol.MustMarshal(e.turnID), protocol.MustMarshal(itemID))
	return func(delta string) {
		params := slices.Concat(prefix, protocol.MustMarshal(delta), []byte("}"))
		e.journal.transport.NotifySubscribers(e.ThreadID(), protocol.Notification[protocol.Raw](notification), params)
	}
}
