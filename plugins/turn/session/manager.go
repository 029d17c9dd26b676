// Package session tracks the loaded threads, and admits, steers, interrupts and finishes their turns.
//
// The lock order is a session's mutex (a parent's before its sub-agents'), then
// its journal, then any of the leaf mutexes: the manager's, the inbox's and those of the other packages.
package session

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/loop"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/subagent"
	"spindle/plugins/turn/terminal"
	"spindle/sdk"
)

const activeTurnsGauge = "core.turns.active"

// The values of data.kind in this package's errors.
const (
	kindNoActiveTurn = "noActiveTurn"
	kindNotSteerable = "notSteerable"
	kindTurnActive   = "turnActive"
	kindTurnMismatch = "turnMismatch"
)

// ThreadTools holds the tool state of one thread.
type ThreadTools interface {
	// NewToolset returns the tools of the turn that events belongs to.
	NewToolset(events *journal.Emitter) loop.Toolset
}

// Dependencies are the collaborators of a [Manager].
type Dependencies struct {
	Plugin    *sdk.Plugin
	Model     *model.Client
	SubAgents *subagent.Registry

	// NewThreadTools is called once for each session, at its first turn.
	NewThreadTools func(terminals *terminal.Table) ThreadTools
}

// Manager owns the sessions. It is safe for concurrent use.
type Manager struct {
	Dependencies
	host          hostClient
	savedSessions sdk.HostState[savedSession]

	isDraining    atomic.Bool
	configVersion atomic.Int64

	mu             sync.Mutex          // never held across an RPC
	sessions       map[string]*session // by thread id
	runningTurnIDs map[string]bool
}

// NewManager returns a manager without sessions.
func NewManager(dependencies Dependencies) *Manager {
	return &Manager{
		Dependencies: dependencies, host: hostClient{plugin: dependencies.Plugin},
		savedSessions: sdk.NewHostState[savedSession](dependencies.Plugin, "session/"),
		sessions:      map[string]*session{}, runningTurnIDs: map[string]bool{},
	}
}

// InvalidateConfig makes each thread resolve its config again at its next turn.
func (m *Manager) InvalidateConfig() { m.configVersion.Add(1) }

// StartDraining stops the manager from starting queued and goal turns.
func (m *Manager) StartDraining() { m.isDraining.Store(true) }

// ListRunningTurns returns the ids of the turns that run in this process.
func (m *Manager) ListRunningTurns() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.runningTurnIDs))
}

// registerTurn lists a turn as running, and marks the plugin as busy, until unregister is called.
func (m *Manager) registerTurn(turnID string) (unregister func()) {
	markIdle := m.Plugin.Busy()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.runningTurnIDs[turnID] = true
	m.Plugin.SetGauge(activeTurnsGauge, len(m.runningTurnIDs))
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.runningTurnIDs, turnID)
		m.Plugin.SetGauge(activeTurnsGauge, len(m.runningTurnIDs))
		markIdle()
	}
}

// lockSession returns a thread's session with its mutex held. It creates the session if there is none.
func (m *Manager) lockSession(threadID string) *session {
	for {
		m.mu.Lock()
		s := m.sessions[threadID]
		if s == nil {
			s = newSession(m, threadID)
			m.sessions[threadID] = s
		}
		m.mu.Unlock()
		s.mu.Lock()
		if !s.isRemoved {
			return s
		}
		s.mu.Unlock()
	}
}

// unlockSession releases the mutex of s. It removes s if its thread is not loaded, so that unknown thread ids leave nothing behind.
func (m *Manager) unlockSession(s *session) {
	if !s.isLoaded {
		s.isRemoved = true
		m.mu.Lock()
		delete(m.sessions, s.threadID)
		m.mu.Unlock()
	}
	s.mu.Unlock()
}

// lockAfterCancelledTurn is lockSession, but first waits for a cancelled turn to end.
func (m *Manager) lockAfterCancelledTurn(threadID string) *session {
	for {
		s := m.lockSession(threadID)
		active := s.activeTurn
		if active == nil || active.ctx.Err() == nil {
			return s
		}
		m.unlockSession(s)
		<-active.done
	}
}

// interruptAndLock is lockSession, but first interrupts the active turn and waits for it to end.
func (m *Manager) interruptAndLock(threadID string) *session {
	for {
		s := m.lockSession(threadID)
		if s.activeTurn == nil {
			return s
		}
		m.unlockSession(s)
		m.InterruptAndWait(threadID)
	}
}

// findActiveTurn returns a thread's active turn, or nil.
func (m *Manager) findActiveTurn(threadID string) *turn {
	s := m.lockSession(threadID)
	defer m.unlockSession(s)
	return s.activeTurn
}

// InterruptAndWait interrupts a thread's active turn, if any, and waits for it to end.
func (m *Manager) InterruptAndWait(threadID string) {
	if active := m.findActiveTurn(threadID); active != nil {
		active.cancel(errInterrupted)
		<-active.done
	}
}

// CloseSession discards a thread's grants, background commands and sub-agents.
func (m *Manager) CloseSession(threadID string) {
	for {
		orphan := m.tryCloseSession(threadID)
		if orphan == nil {
			return
		}
		orphan.cancel(journal.ErrUnloaded)
		<-orphan.done
	}
}

// tryCloseSession closes the session, or returns a turn that must end first: one
// that is still running although its thread is unloaded, as when another host has taken the lease.
func (m *Manager) tryCloseSession(threadID string) (orphan *turn) {
	s := m.lockSession(threadID)
	defer m.unlockSession(s)
	if s.activeTurn != nil {
		state, err := m.host.loadThreadState(m.Plugin.Context(), threadID)
		if err != nil || state.ActiveTurnID != s.activeTurn.id {
			return s.activeTurn
		}
		s.grants.Clear() // the thread has been loaded again, and its new turn inherits only the client context
		return nil
	}
	s.releaseResources()
	s.hostState.remove()
	for _, childID := range m.SubAgents.RemoveChildren(threadID) {
		go m.InterruptAndWait(childID)
	}
	return nil
}

// Shutdown interrupts every turn and background command, and waits until their ends are stored or ctx ends.
func (m *Manager) Shutdown(ctx context.Context) {
	m.StartDraining()
	m.mu.Lock()
	threadIDs := slices.Collect(maps.Keys(m.sessions))
	m.mu.Unlock()

	var group sync.WaitGroup
	for _, threadID := range threadIDs {
		group.Go(func() {
			s := m.interruptAndLock(threadID)
			defer m.unlockSession(s)
			s.releaseResources()
		})
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		group.Wait()
	}()
	<-ctx.Done()
}
