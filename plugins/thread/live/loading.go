package live

import (
	"context"
	"time"

	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// markLoaded changes a leased thread into a loaded one.
func (m *Manager) markLoaded(t *Thread, record *store.Thread, settings *services.Settings, session Session) {
	t.lineage = lineage{
		sessionID: record.SessionID, parentID: protocol.Deref(record.ParentID),
		originator: protocol.Deref(record.Originator), depth: int(record.Spawn().Depth),
	}
	t.Settings, t.Session = settings, session
	t.publishSnapshot(computeStatus(&t.Head))
	m.adjustLoadedCount(1)
}

// loadWithSettings calls markLoaded and saves the host state from which a restarted plugin restores the thread.
func (m *Manager) loadWithSettings(t *Thread, record *store.Thread, resolved *services.Settled, ephemeral bool) {
	m.markLoaded(t, record, &resolved.Settings, Session{
		Overrides: resolved.Overrides, Ephemeral: ephemeral, UnloadDelaySecs: resolved.UnloadDelaySecs,
	})
	m.sentCommits.Save(t.ID, t.Head.CommitNumber)
	m.sessions.Save(t.ID, t.Session)
}

// FinishLoad sends the configuration warnings and attaches the MCP servers. Call it after the reply to the request that
// loaded t.
func (m *Manager) FinishLoad(t *Thread, resolved *services.Settled) {
	for _, warning := range resolved.Warnings {
		m.NotifyWarning(sdk.ToTopic(t.ID), t.ID, warning)
	}
	if !resolved.UsesMcp {
		return
	}
	params := services.McpThread{
		ThreadID: t.ID, Scope: services.ConfigScope{Cwd: t.Settings.Cwd, Overrides: t.Session.Overrides},
		DisabledBundles: t.Settings.DisabledPluginIDs,
	}
	go func() {
		_, err := sdk.Invoke(m.plugin.Context(), m.plugin, services.McpAttach, params)
		if !protocol.HasKind(err, protocol.KindPluginNotLoaded) {
			request.LogFailure(m.plugin, "cannot attach MCP servers", params.ThreadID, err)
		}
	}()
}

// NotifyWarning sends a warning notification about the thread id.
func (m *Manager) NotifyWarning(to sdk.Audience, id, message string) {
	sdk.Notify(m.plugin, to, protocol.WarningEvent, protocol.WarningNotification{ThreadID: &id, Message: message})
}

// unload closes the open work of a locked thread and evicts it. The lease is held until the thread is unlocked.
func (m *Manager) unload(t *Thread) error {
	err := m.CloseOpenWork(t)
	if err == nil {
		m.evict(t)
	}
	return err
}

// CloseOpenWork ends the open turn and completes the open items of a leased thread.
func (m *Manager) CloseOpenWork(t *Thread) error {
	if !t.Head.HasOpenWork() {
		return nil
	}
	return m.Commit(t, (*Mutation).AbortOpenTurn)
}

// evict discards the in-memory state of a loaded thread, and notifies clients and plugins.
func (m *Manager) evict(t *Thread) {
	previousSnapshot := t.snapshot.Swap(nil)
	if previousSnapshot == nil {
		return
	}
	t.hasNoSubscribers, t.Head.Waiting, t.Head.Failed = false, nil, false
	m.scheduleUnload(t)
	m.adjustLoadedCount(-1)
	m.deleteHostState(t.ID)
	m.NotifyStatus(t.ID, &protocol.ThreadStatusNotLoaded{})
	m.plugin.CloseTopic(t.ID)
	sdk.Notify(m.plugin, sdk.ToPlugins, services.ThreadUnloaded, services.ThreadRef{ThreadID: t.ID})
	go m.refreshChildSubscribers(t.ID)
}

func (m *Manager) deleteHostState(id string) {
	m.sessions.Delete(id)
	m.sentCommits.Delete(id)
}

// closeThread evicts a thread and sends thread/closed. It is for an unload that no request caused.
func (m *Manager) closeThread(t *Thread) {
	if t.IsLoaded() {
		m.evict(t)
		sdk.Notify(m.plugin, sdk.ToAll, protocol.ThreadClosedEvent, protocol.ThreadClosedNotification{ThreadID: t.ID})
	}
}

// RefreshSubscribers queries the host for the subscribers of a thread, and then for those of its sub-agents, which inherit them.
func (m *Manager) RefreshSubscribers(id string) {
	m.IfLoaded(id, "cannot refresh the subscribers of a thread", func(t *Thread) error {
		subscribers, err := m.plugin.Subscribers(m.plugin.Context(), id)
		if err != nil {
			return err
		}
		return m.setHasSubscribers(t, len(subscribers) > 0)
	})
	m.refreshChildSubscribers(id)
}

// refreshIfPluginCall runs after the reply that loaded a thread. A reply to a plugin, unlike one to a client, adds no
// subscriber.
func (m *Manager) refreshIfPluginCall(call *sdk.Call, id string) {
	if call.Client == nil {
		m.RefreshSubscribers(id)
	}
}

func (m *Manager) refreshChildSubscribers(id string) {
	for _, child := range m.listIDs(func(loaded *snapshot) bool { return loaded.parentID == id }) {
		m.RefreshSubscribers(child)
	}
}

// setHasSubscribers also commits, because a thread without subscribers has a lease that other hosts may preempt.
func (m *Manager) setHasSubscribers(t *Thread, hasSubscribers bool) error {
	if t.hasNoSubscribers != hasSubscribers {
		return nil
	}
	t.hasNoSubscribers = !hasSubscribers
	m.scheduleUnload(t)
	return m.Commit(t, nil)
}

// scheduleUnload cancels the unload timer, and restarts it if t is idle and has no subscribers.
func (m *Manager) scheduleUnload(t *Thread) {
	if t.unloadTimer != nil {
		t.unloadTimer.Stop()
		t.unloadTimer = nil
	}
	if !t.hasNoSubscribers || t.Head.Turn != nil || len(t.Head.Waiting) > 0 {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(time.Duration(t.Session.UnloadDelaySecs)*time.Second, func() {
		m.IfLoaded(t.ID, "cannot unload an idle thread", func(t *Thread) error {
			if t.unloadTimer != timer {
				return nil
			}
			return m.unloadIdle(t)
		})
	})
	t.unloadTimer = timer
}

func (m *Manager) unloadIdle(t *Thread) error {
	if err := m.CloseOpenWork(t); err != nil {
		return err
	}
	m.closeThread(t)
	if !t.Session.Ephemeral {
		return nil
	}
	db := t.Store
	if err := m.MarkDeleted(t); err != nil {
		return err
	}
	return db.Purge()
}

// Unsubscribe serves thread/unsubscribe.
func (m *Manager) Unsubscribe(
	ctx context.Context, call *sdk.Call, params protocol.ThreadUnsubscribeParams,
) (response protocol.ThreadUnsubscribeResponse, err error) {
	id, err := request.ParseID(request.ThreadLabel, params.ThreadID)
	if err != nil {
		return response, err
	}
	response.Status = protocol.ThreadUnsubscribeStatusNotLoaded
	if m.getSnapshot(id) == nil {
		return response, nil
	}
	response.Status = protocol.ThreadUnsubscribeStatusNotSubscribed
	if call.Client == nil {
		return response, nil
	}
	wasSubscribed, err := m.plugin.Unsubscribe(ctx, id, call.Client.Connection)
	if wasSubscribed {
		response.Status = protocol.ThreadUnsubscribeStatusUnsubscribed
		sdk.Notify(m.plugin, sdk.ToPlugins, services.ThreadUnsubscribed, call.Client.Connection)
		m.RefreshSubscribers(id) // before the reply, so that another host can resume the thread immediately
	}
	return response, err
}
