package live

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"time"

	"spindle/plugins/thread/render"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Mutation is one atomic change to a leased thread. Its notifications are sent only after it is committed.
type Mutation struct {
	Tx         *store.Tx
	ThreadID   string
	nowMs      int64
	isSubAgent bool

	head     store.Head
	settings *services.Settings
	status   protocol.ThreadStatus // the last one in a notification

	outbox     []store.OutboxEntry
	shouldWake bool // queued input or a goal may require another turn
	err        error
}

func (t *Thread) newMutation() *Mutation {
	return &Mutation{
		ThreadID: t.ID, isSubAgent: t.lineage.parentID != "", nowMs: time.Now().UnixMilli(), head: t.Head.Clone(),
		settings: t.Settings, status: computeStatus(&t.Head),
	}
}

// Commit runs work in a transaction on the locked thread t, then sends its notifications. With a nil work, it only
// verifies and updates the lease.
func (m *Manager) Commit(t *Thread, work func(*Mutation) error) error {
	// A restarted plugin resends only the stored outbox, which this commit replaces, so the host must have the previous one.
	if t.ackedCount < t.sentCount {
		if err := m.plugin.Sync(m.plugin.Context()); err != nil {
			return err
		}
		t.ackedCount = t.sentCount
	}
	mut := t.newMutation()
	err := t.Store.Write(func(tx *store.Tx) error {
		mut.Tx = tx
		tx.CheckLease(t.ID, m.owner)
		if t.unstoredEnd != nil {
			mut.endTurn(*t.unstoredEnd)
			mut.outbox = nil
		}
		if work != nil {
			if err := cmp.Or(work(mut), mut.err); err != nil {
				return err
			}
		}
		if !t.IsLoaded() {
			mut.outbox, mut.shouldWake = nil, false
		}
		mut.head.CommitNumber++
		mut.head.Outbox = stripItemParams(mut.outbox)
		tx.SaveHead(t.ID, &mut.head, store.Lease{Owner: m.owner, Preemptible: t.hasNoSubscribers && !mut.head.HasOpenWork()})
		return nil
	})
	if errors.Is(err, store.ErrLeaseLost) {
		return m.handleLeaseLoss(t)
	}
	if err != nil {
		return err
	}
	t.Head, t.Settings = mut.head, mut.settings
	t.clearUnstoredEnd()
	if t.IsLoaded() {
		t.publishSnapshot(computeStatus(&t.Head))
		m.sendOutbox(t, mut.outbox)
		m.scheduleUnload(t)
	}
	t.wakePending = t.wakePending && t.Head.Turn == nil
	if mut.shouldWake {
		m.WakeTurnPlugin(t)
	}
	return nil
}

// stripItemParams removes the params that can be rebuilt from a stored item, to keep the head small.
func stripItemParams(outbox []store.OutboxEntry) []store.OutboxEntry {
	outbox = slices.Clone(outbox)
	for i := range outbox {
		if outbox[i].Item != 0 {
			outbox[i].Params = nil
		}
	}
	return outbox
}

// sendOutbox sends the notifications, and saves the commit number as host state, so that a restarted plugin does not
// resend them.
func (m *Manager) sendOutbox(t *Thread, outbox []store.OutboxEntry) {
	if len(outbox) == 0 {
		return
	}
	notices := make([]sdk.Notice, len(outbox))
	for i, entry := range outbox {
		notices[i] = sdk.Notice{To: sdk.ToTopic(t.ID), Method: entry.Method, Experimental: entry.Experimental, Params: entry.Params}
		if entry.ToAll {
			notices[i].To = sdk.ToAll
		}
	}
	m.sentCommits.Save(t.ID, t.Head.CommitNumber, notices...)
	t.sentCount++
}

// WakeTurnPlugin requests a turn for the queued input or active goal of the locked thread t.
func (m *Manager) WakeTurnPlugin(t *Thread) {
	t.wakePending = true
	id, done := t.ID, m.plugin.Busy()
	go func() {
		defer done()
		_, err := sdk.Invoke(m.plugin.Context(), m.plugin, services.TurnWake, services.ThreadRef{ThreadID: id})
		if !protocol.HasKind(err, protocol.KindPluginNotLoaded) {
			request.LogFailure(m.plugin, "cannot start the next turn", id, err)
		}
	}()
}

func (mut *Mutation) encode(value any) protocol.Raw {
	data, err := protocol.Marshal(value)
	mut.err = cmp.Or(mut.err, err)
	return data
}

// queueNotification adds a notification for the thread's subscribers to the outbox.
func (mut *Mutation) queueNotification[P any](notification protocol.Notification[P], params P) {
	mut.outbox = append(mut.outbox, store.OutboxEntry{
		Method: notification.Name, Experimental: notification.Experimental, Params: mut.encode(params),
	})
}

// queueBroadcast adds a notification for every client to the outbox.
func (mut *Mutation) queueBroadcast[P any](notification protocol.Notification[P], params P) {
	mut.queueNotification(notification, params)
	mut.outbox[len(mut.outbox)-1].ToAll = true
}

func (mut *Mutation) queueItemNotification(method string, item store.Item) {
	params, err := render.EncodeItemEvent(method, mut.ThreadID, item)
	mut.err = cmp.Or(mut.err, err)
	mut.outbox = append(mut.outbox, store.OutboxEntry{Method: method, Item: item.Ordinal, Params: params})
}

func (mut *Mutation) queueStatusChange() {
	if status := computeStatus(&mut.head); !reflect.DeepEqual(status, mut.status) {
		mut.status = status
		mut.queueBroadcast(protocol.ThreadStatusChangedEvent, protocol.ThreadStatusChangedNotification{
			ThreadID: mut.ThreadID, Status: status,
		})
	}
}

func computeStatus(head *store.Head) protocol.ThreadStatus {
	var flags []protocol.ThreadActiveFlag
	for _, wait := range head.Waiting {
		flags = append(flags, wait.Flag)
	}
	slices.Sort(flags)
	switch {
	case flags != nil || head.Turn != nil && head.Turn.Started:
		return &protocol.ThreadStatusActive{ActiveFlags: slices.Compact(flags)}
	case head.Failed:
		return &protocol.ThreadStatusSystemError{}
	}
	return &protocol.ThreadStatusIdle{}
}

// NotifyStatus sends thread/status/changed to every client.
func (m *Manager) NotifyStatus(id string, status protocol.ThreadStatus) {
	sdk.Notify(m.plugin, sdk.ToAll, protocol.ThreadStatusChangedEvent, protocol.ThreadStatusChangedNotification{
		ThreadID: id, Status: status,
	})
}
