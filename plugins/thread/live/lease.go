package live

import (
	"context"
	"errors"

	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// acquireLease ensures that this host holds the lease of the locked thread t. A turn that the previous owner left open
// ends as interrupted.
func (m *Manager) acquireLease(t *Thread, newMissingError func(string) error) error {
	if t.Store != nil && t.hasNoSubscribers { // the lease is preemptible, so another host may hold it now
		if err := m.Commit(t, nil); !errors.Is(err, store.ErrLeaseLost) {
			return err
		}
	}
	if t.Store != nil {
		return nil
	}
	db, err := m.durable.Get()
	if err != nil {
		return err
	}
	err = db.Write(func(tx *store.Tx) error {
		head, lease, found := tx.GetHead(t.ID)
		if !found {
			return newMissingError(t.ID)
		}
		if lease.Owner != m.owner && tx.IsLeaseHeld(lease) {
			return newActiveWriterError(t.ID, lease.Owner)
		}
		tx.AssignLease(t.ID, m.owner)
		head.Waiting, head.Failed = nil, false
		t.Head = head
		return nil
	})
	if err != nil {
		return err
	}
	t.Store = db
	return m.CloseOpenWork(t)
}

func (m *Manager) releaseLease(t *Thread) {
	request.LogFailure(m.plugin, "cannot release a lease", t.ID, retryIfConnectionLost(func() error {
		return t.Store.Write(func(tx *store.Tx) error {
			tx.ReleaseLease(t.ID, m.owner)
			return nil
		})
	}))
}

// retryIfConnectionLost repeats write once if the database connection was lost. It is for writes that no client would retry.
func retryIfConnectionLost(write func() error) error {
	if err := write(); !store.IsConnectionLost(err) {
		return err
	}
	return write()
}

// WithLease runs work on a stored thread, loaded or not, while holding its mutex and its lease.
func (m *Manager) WithLease(id string, newMissingError func(string) error, work func(*Thread) error) error {
	t := m.lockThread(id)
	defer m.unlockThread(t)
	if err := m.acquireLease(t, newMissingError); err != nil {
		return err
	}
	return work(t)
}

// handleLeaseLoss unloads a thread whose lease another host has acquired. It returns [store.ErrLeaseLost], joined with
// the error for the client.
func (m *Manager) handleLeaseLoss(t *Thread) error {
	const format = "thread %s already has an active writer: another Spindle host has acquired it; resume it to continue on this host"
	lost := protocol.InvalidRequest("threadLocked", format, t.ID)
	if t.Head.Turn != nil && t.isTurnOpen(t.Head.Turn.ID) {
		sdk.Notify(m.plugin, sdk.ToTopic(t.ID), protocol.TurnCompletedEvent, t.newFailedTurnNotification(lost))
	}
	t.clearUnstoredEnd()
	t.Store = nil
	m.closeThread(t)
	return errors.Join(store.ErrLeaseLost, lost)
}

// View runs work on a store snapshot that contains the thread id. If necessary, it first imports the thread from Codex,
// or ends a turn that a dead host left open.
func (m *Manager) View(
	ctx context.Context, id string, newMissingError func(string) error, work func(*store.Tx, *store.Thread) error,
) error {
	loaded := m.getSnapshot(id)
	db := m.selectStore(loaded != nil && loaded.ephemeral)
	var isMissing, abandoned bool
	attempt := func(checkAbandoned bool) error {
		return db.Read(ctx, func(tx *store.Tx) error {
			record, found := tx.FindThread(id)
			isMissing = !found
			if isMissing {
				return newMissingError(id)
			}
			if loaded == nil && checkAbandoned {
				head, lease, _ := tx.GetHead(id)
				abandoned = head.HasOpenWork() && !tx.IsLeaseHeld(lease)
				if abandoned {
					return nil
				}
			}
			return work(tx, &record)
		})
	}
	err := attempt(true)
	switch {
	case abandoned:
		err := m.WithLease(id, newMissingError, func(*Thread) error { return nil })
		request.LogFailure(m.plugin, "cannot end a turn that a dead host left open", id, err)
	case !isMissing || !m.imports.ImportThread(id):
		return err
	}
	return attempt(false)
}

// CheckStored returns the canonical form of id if that thread is in the durable store. feature names the operation in
// the error for an ephemeral thread.
func (m *Manager) CheckStored(ctx context.Context, id, feature string, newMissingError func(string) error) (string, error) {
	id, err := request.ParseID(request.ThreadLabel, id)
	switch loaded := m.getSnapshot(id); {
	case err != nil:
		return "", err
	case loaded == nil:
		return id, m.View(ctx, id, newMissingError, func(*store.Tx, *store.Thread) error { return nil })
	case loaded.ephemeral:
		return "", request.NewEphemeralError(feature, id)
	}
	return id, nil
}

func newActiveWriterError(id string, owner store.LeaseOwner) error {
	const format = "thread %s already has an active writer: the Spindle host with process id %d; close the thread there first"
	return protocol.InvalidRequest("threadLocked", format, id, owner.PID).With("holderPid", owner.PID).With("holderHostId", owner.HostID)
}
