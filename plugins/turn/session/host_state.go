package session

import (
	"errors"
	"slices"
	"sync"

	"spindle/internal/panics"
	"spindle/plugins/turn/approval"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

type clientContext = map[string]protocol.AdditionalContextEntry

// savedSession is what the host holds of a session for the next process of this plugin.
type savedSession struct {
	approval.GrantState
	ClientContext clientContext `json:"clientContext,omitempty"`
}

// hostState sends each change of a savedSession to the host. It is safe for concurrent use.
type hostState struct {
	store    sdk.HostState[savedSession]
	threadID string

	mu    sync.Mutex // locked after the mutex of the session's grants
	saved savedSession
}

func (h *hostState) saveGrants(grants approval.GrantState) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.saved.GrantState = grants
	h.store.Save(h.threadID, h.saved)
}

func (h *hostState) saveClientContext(entries clientContext) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.saved.ClientContext = entries
	h.store.Save(h.threadID, h.saved)
}

func (h *hostState) getClientContext() clientContext {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.saved.ClientContext
}

func (h *hostState) remove() { h.store.Delete(h.threadID) }

// RestoreHostState recreates the sessions and sub-agents of this plugin's previous process.
func (m *Manager) RestoreHostState() {
	threadIDs, err := m.SubAgents.RestoreChildren()
	for entry, loadErr := range m.savedSessions.LoadAll() {
		if loadErr != nil {
			err = errors.Join(err, loadErr)
			continue
		}
		m.restoreSession(entry.ID, entry.Value)
		threadIDs = append(threadIDs, entry.ID)
	}
	if err != nil {
		m.Plugin.Log().Warn("cannot restore host state", "error", err)
	}
	slices.Sort(threadIDs)
	go panics.Log(func() { m.closeUnloadedSessions(slices.Compact(threadIDs)) })
}

func (m *Manager) restoreSession(threadID string, saved savedSession) {
	s := m.lockSession(threadID)
	defer m.unlockSession(s)
	s.isLoaded = true
	s.hostState.saved = saved
	s.grants = approval.NewGrants(saved.GrantState, s.hostState.saveGrants)
}

// closeUnloadedSessions handles the threads that were unloaded while no process of this plugin could receive the notification.
func (m *Manager) closeUnloadedSessions(threadIDs []string) {
	for _, threadID := range threadIDs {
		_, err := m.host.loadThreadState(m.Plugin.Context(), threadID)
		if protocol.HasKind(err, services.KindThreadNotFound) {
			m.CloseSession(threadID)
		}
	}
}
