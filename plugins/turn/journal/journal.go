// Package journal sends a thread's events to the thread plugin, which stores
// them and then notifies clients. It preserves their order and batches them.
package journal

import (
	"errors"
	"sync"
	"time"

	"spindle/internal/panics"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// batchDelay is how long an enqueued event waits for others to share its append.
const batchDelay = time.Millisecond

// ErrUnloaded is the error of every commit after [Journal.Close].
var ErrUnloaded = errors.New("the thread has been unloaded")

// Transport carries a journal's output.
type Transport interface {
	// AppendEvents stores events and notifies the thread's subscribers of them.
	AppendEvents(params services.AppendParams) (services.Appended, error)

	// NotifySubscribers sends a notification that is not stored. It takes ownership of params.
	NotifySubscribers(threadID string, notification protocol.Notification[protocol.Raw], params protocol.Raw)
}

// Journal is the ordered event queue of one thread. It is safe for concurrent use.
type Journal struct {
	transport Transport
	threadID  string

	appendMu  sync.Mutex // allows one append at a time, and guards the next four fields
	sequence  int64
	mark      services.HistoryMark
	goal      *protocol.ThreadGoal
	appendErr error // once an append has failed, later events are dropped, since they depend on it

	queueMu   sync.Mutex // locked after appendMu
	queue     []services.Event
	timer     *time.Timer
	onFailure func(error)
}

// New returns the journal of a thread. Call [Journal.Sync] before the first event.
func New(transport Transport, threadID string) *Journal {
	return &Journal{transport: transport, threadID: threadID}
}

// enqueue adds events to the next append, which starts within batchDelay.
func (j *Journal) enqueue(events ...services.Event) {
	j.queueMu.Lock()
	defer j.queueMu.Unlock()
	j.queue = append(j.queue, events...)
	if j.timer == nil {
		j.timer = time.AfterFunc(batchDelay, j.Flush)
	}
}

// Commit returns once events, and all earlier events, are stored and their notifications are sent.
func (j *Journal) Commit(events ...services.Event) error {
	j.queueMu.Lock()
	j.queue = append(j.queue, events...)
	j.queueMu.Unlock()
	j.appendMu.Lock()
	defer j.appendMu.Unlock()
	j.appendQueued()
	return j.appendErr
}

// Flush commits the queued events. Only the failure handler receives an error.
func (j *Journal) Flush() { _ = j.Commit() }

// appendQueued sends the queue as one append. The caller holds appendMu.
func (j *Journal) appendQueued() {
	j.queueMu.Lock()
	events, onFailure := j.queue, j.onFailure
	if j.timer != nil {
		j.timer.Stop()
	}
	j.queue, j.timer = nil, nil
	j.queueMu.Unlock()
	if len(events) == 0 || j.appendErr != nil {
		return
	}
	params := services.AppendParams{ThreadID: j.threadID, Seq: j.sequence + 1, Events: events}
	appended, err := panics.CatchValue(func() (services.Appended, error) { // this may run on the timer's goroutine
		return j.transport.AppendEvents(params)
	})
	if err != nil {
		j.appendErr = err
		j.mark = services.HistoryMark{}
		if onFailure != nil {
			onFailure(err)
		}
		return
	}
	j.sequence++
	j.mark = appended.Mark
	if appended.Goal != nil {
		j.goal = appended.Goal
	}
}

// StateFetcher returns a thread's stored state, without the history up to known.
type StateFetcher func(known services.HistoryMark) (services.ThreadState, error)

// Sync flushes the queue, calls fetch while no append is in flight, and continues from the fetched sequence number.
func (j *Journal) Sync(fetch StateFetcher) (services.ThreadState, error) {
	j.appendMu.Lock()
	defer j.appendMu.Unlock()
	j.appendQueued()
	state, err := fetch(j.mark)
	if err != nil {
		return state, err
	}
	j.sequence = state.Seq
	j.goal = state.Goal
	j.appendErr = nil
	j.mark = state.History.From
	j.mark.Length += len(state.History.Items)
	return state, nil
}

// InvalidateHistory makes the next [Journal.Sync] fetch the whole history.
func (j *Journal) InvalidateHistory() {
	j.appendMu.Lock()
	defer j.appendMu.Unlock()
	j.mark = services.HistoryMark{}
}

// SetFailureHandler sets the function that is called when an append fails. It may be nil.
func (j *Journal) SetFailureHandler(onFailure func(error)) {
	j.queueMu.Lock()
	defer j.queueMu.Unlock()
	j.onFailure = onFailure
}

// Pause blocks appends until [Journal.Resume]. Events can still be enqueued.
func (j *Journal) Pause() { j.appendMu.Lock() }

// Resume ends a [Journal.Pause].
func (j *Journal) Resume() { j.appendMu.Unlock() }

// getGoal returns the thread's goal after all enqueued usage has been counted against it.
func (j *Journal) getGoal() *protocol.ThreadGoal {
	j.appendMu.Lock()
	defer j.appendMu.Unlock()
	j.appendQueued()
	return j.goal
}

// Close flushes the queue and drops later events, since another journal may take over the sequence.
func (j *Journal) Close() {
	j.appendMu.Lock()
	defer j.appendMu.Unlock()
	j.appendQueued()
	j.appendErr = ErrUnloaded
}
