package session

import (
	"context"
	"sync"

	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/loop"
	"spindle/plugins/turn/media"
	"spindle/plugins/turn/terminal"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// session is the state of a loaded thread. Only its grants and client context are not also in the thread store.
type session struct {
	manager   *Manager
	threadID  string
	journal   *journal.Journal
	terminals *terminal.Table
	hostState *hostState
	grants    *approval.Grants

	// mu is held while a turn is admitted, receives input or finishes, so that no input
	// falls between two turns. It is held across RPCs to the thread plugin, which never
	// waits for this plugin while it serves them. The methods of session expect the caller to hold it.
	mu         sync.Mutex
	activeTurn *turn
	tools      ThreadTools
	isLoaded   bool
	isRemoved  bool // from Manager.sessions

	cache loop.ThreadCache

	// lastConfigLayers locate the rules files for a command that has outlived its turn.
	lastConfigLayers []services.Layer
}

func newSession(manager *Manager, threadID string) *session {
	state := &hostState{store: manager.savedSessions, threadID: threadID}
	return &session{
		manager: manager, threadID: threadID, journal: journal.New(manager.host, threadID), terminals: terminal.NewTable(manager.Plugin),
		hostState: state, grants: approval.NewGrants(approval.GrantState{}, state.saveGrants),
	}
}

// releaseResources ends what cannot outlive this process, and marks the session for removal.
func (s *session) releaseResources() {
	s.terminals.KillAll()
	s.cache.Close()
	if params := s.cache.SessionEndHook(); params != nil {
		s.runNotificationHooks(*params)
	}
	s.journal.Close()
	s.isLoaded = false
}

// runNotificationHooks runs hooks whose outcome is ignored, since their turn or session has ended. It does not need mu.
func (s *session) runNotificationHooks(params services.HookParams) {
	plugin := s.manager.Plugin
	s.journal.Flush()
	if _, err := s.manager.host.RunHooks(plugin.Context(), params); err != nil {
		plugin.Log().Warn("cannot run hooks", "event", params.Event, "error", err)
	}
}

// loadThread updates the journal and the cached history outside a turn.
func (s *session) loadThread(ctx context.Context) error {
	_, err := s.syncHistory(func(known services.HistoryMark) (services.ThreadState, error) {
		return sdk.Invoke(ctx, s.manager.Plugin, services.ThreadLoad, services.LoadParams{ThreadID: s.threadID, Known: known})
	})
	return err
}

// syncHistory fetches the thread's state, with only the history that is not cached.
func (s *session) syncHistory(fetch journal.StateFetcher) (services.ThreadState, error) {
	state, err := s.journal.Sync(fetch)
	if err != nil {
		return state, err
	}
	s.isLoaded = true
	s.cache.SyncHistory(&state)
	return state, nil
}

// requireActiveTurn returns the active turn. Its error distinguishes an unknown thread from an idle one, and names action.
func (s *session) requireActiveTurn(ctx context.Context, action string) (*turn, error) {
	if s.activeTurn != nil {
		return s.activeTurn, nil
	}
	if _, err := s.manager.host.loadThreadState(ctx, s.threadID); err != nil {
		return nil, err
	}
	return nil, protocol.InvalidRequest(kindNoActiveTurn, "no active turn to %s", action)
}

// InjectItems adds items to a thread's history: immediately, or before the next request of the active turn.
func (m *Manager) InjectItems(ctx context.Context, threadID string, items []protocol.Raw) error {
	s := m.lockSession(threadID)
	defer m.unlockSession(s)
	if err := s.injectItems(ctx, items); err != nil {
		return err
	}
	return m.host.syncThread(ctx, threadID)
}

func (s *session) injectItems(ctx context.Context, unsanitized []protocol.Raw) error {
	items := make([]protocol.Raw, len(unsanitized))
	for i, raw := range unsanitized {
		item, err := history.SanitizeItem(raw)
		if err == nil {
			item, err = media.ConvertItemImages(item)
		}
		if err != nil {
			return protocol.InvalidRequest(protocol.KindInvalidParams, "items[%d] is not a valid response item: %v", i, err)
		}
		items[i] = item
	}
	if s.activeTurn != nil {
		return s.activeTurn.addItems(items)
	}
	if err := s.loadThread(ctx); err != nil {
		return err
	}
	s.cache.AppendHistory(items...)
	return s.journal.Commit(services.Event{History: items})
}
