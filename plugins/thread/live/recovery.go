package live

import (
	"context"
	"slices"
	"time"

	"spindle/plugins/thread/render"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// turnRestartTimeout is how long a restarted turn plugin has to report the turns that it runs.
const turnRestartTimeout = 2 * time.Second

// Restore sets the owner of this host's leases, and reloads the threads that the previous process of this plugin had loaded.
// Call it once, before any request is served.
func (m *Manager) Restore(ctx context.Context, owner store.LeaseOwner) {
	m.owner = owner
	for entry, err := range m.sessions.LoadAll() {
		id := entry.ID
		if err == nil {
			err = m.restoreThread(id, entry.Value)
		}
		if err != nil {
			request.LogFailure(m.plugin, "cannot restore a thread", id, err)
			m.deleteHostState(id)
			m.NotifyStatus(id, &protocol.ThreadStatusNotLoaded{})
			m.plugin.CloseTopic(id)
			sdk.Notify(m.plugin, sdk.ToPlugins, services.ThreadUnloaded, services.ThreadRef{ThreadID: id})
		}
	}
	open, ids := m.listOpenTurns(), m.ListLoadedIDs()
	go func() {
		for _, id := range ids {
			m.RefreshSubscribers(id)
		}
		m.failLostTurns(ctx, open, "the turn was lost while the thread plugin was restarting")
	}()
}

func (m *Manager) restoreThread(id string, session Session) error {
	sentCommit, _, err := m.sentCommits.Load(id)
	if err != nil {
		return err
	}
	db, err := m.selectStore(session.Ephemeral).Get()
	if err != nil {
		return err
	}
	var (
		record     store.Thread
		settings   store.Settings
		head       store.Head
		unsent     []store.OutboxEntry
		shouldWake bool
	)
	err = db.Read(m.plugin.Context(), func(tx *store.Tx) error {
		tx.CheckLease(id, m.owner)
		record, _ = tx.FindThread(id)
		head, _, _ = tx.GetHead(id)
		settings = tx.GetSettings(id)
		if head.CommitNumber > sentCommit {
			unsent = restoreItemParams(tx, id, head.Outbox)
		}
		shouldWake = hasCompletedTurn(head.Outbox) && hasPendingWork(tx, id, &head)
		return nil
	})
	if err != nil {
		return err
	}
	t := m.lockThread(id)
	defer m.unlockThread(t)
	t.Store, t.Head = db, head
	m.markLoaded(t, &record, settings.Resolved, session)
	m.sendOutbox(t, unsent)
	if shouldWake {
		m.WakeTurnPlugin(t)
	}
	return nil
}

// restoreItemParams reverses stripItemParams.
func restoreItemParams(tx *store.Tx, id string, outbox []store.OutboxEntry) []store.OutboxEntry {
	outbox = slices.Clone(outbox)
	for i, entry := range outbox {
		if entry.Item != 0 {
			params, err := render.EncodeItemEvent(entry.Method, id, tx.GetItem(id, entry.Item))
			tx.Fail(err)
			outbox[i].Params = params
		}
	}
	return outbox
}

// hasCompletedTurn reports whether outbox completes a turn successfully. The previous process may then have exited
// before it woke the turn plugin.
func hasCompletedTurn(outbox []store.OutboxEntry) bool {
	return slices.ContainsFunc(outbox, func(entry store.OutboxEntry) bool {
		return entry.Method == protocol.TurnCompletedEvent.Name &&
			protocol.Text(protocol.Member(protocol.Member(entry.Params, "turn"), "status")) == string(protocol.TurnStatusCompleted)
	})
}

// listOpenTurns maps the id of each loaded thread that has an open turn to that turn's id.
func (m *Manager) listOpenTurns() map[string]string {
	open := map[string]string{}
	for _, id := range m.ListLoadedIDs() {
		m.IfLoaded(id, "", func(t *Thread) error {
			if t.Head.Turn != nil {
				open[id] = t.Head.Turn.ID
			}
			return nil
		})
	}
	return open
}

// failLostTurns fails each turn in open that the turn plugin is not running.
func (m *Manager) failLostTurns(ctx context.Context, open map[string]string, reason string) {
	if len(open) == 0 {
		return
	}
	defer m.plugin.Busy()()
	running, err := sdk.Invoke(ctx, m.plugin, services.TurnRunning, protocol.Empty{})
	if m.plugin.Context().Err() != nil {
		return
	}
	request.LogFailure(m.plugin, "cannot list the running turns", "", err)
	for id, turnID := range open {
		m.IfLoaded(id, "cannot end a lost turn", func(t *Thread) error {
			if !t.isTurnOpen(turnID) || slices.Contains(running, turnID) {
				return nil
			}
			err := m.Commit(t, func(mut *Mutation) error {
				mut.closeItems(true)
				mut.endTurn(newFailedEnd(reason))
				return nil
			})
			if err != nil && t.isTurnOpen(turnID) {
				m.failTurnWithoutCommit(t, err)
			}
			return err
		})
	}
}

// HandlePluginExit clears the status flags that the exited plugin had set. If that plugin ran turns, it also fails those
// that were lost.
func (m *Manager) HandlePluginExit(ctx context.Context, exit sdk.PluginExit) {
	ranTurns := slices.Contains(exit.Methods, services.TurnRunning.Name)
	for _, id := range m.ListLoadedIDs() {
		m.IfLoaded(id, "cannot clear the state of an exited plugin", func(t *Thread) error {
			if ranTurns && t.wakePending {
				m.WakeTurnPlugin(t)
			}
			isSetByPlugin := func(w store.WaitFlag) bool { return w.Plugin == exit.Name }
			hasOrphanedItems := ranTurns && t.Head.Turn == nil && len(t.Head.OpenItems) > 0
			if !hasOrphanedItems && !slices.ContainsFunc(t.Head.Waiting, isSetByPlugin) {
				return nil
			}
			return m.Commit(t, func(mut *Mutation) error {
				mut.head.Waiting = slices.DeleteFunc(mut.head.Waiting, isSetByPlugin)
				if hasOrphanedItems {
					mut.closeItems(true)
				}
				mut.queueStatusChange()
				return nil
			})
		})
	}
	if ranTurns {
		open := m.listOpenTurns()
		go func() {
			ctx, cancel := context.WithTimeout(ctx, turnRestartTimeout)
			defer cancel()
			m.failLostTurns(ctx, open, "plugin "+exit.Name+" died while it ran this turn")
		}()
	}
}
