// Package turnconfig holds the configuration and settings of a running turn as
// immutable snapshots, and derives execution targets and permissions from them.
package turnconfig

import (
	"sync"
	"sync/atomic"

	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Snapshot is a turn's configuration at one point in time. Neither it nor the
// values that it points to are modified, so a model request or a tool call
// reads it without a lock.
type Snapshot struct {
	ThreadID   string
	TurnID     string
	RootTurnID *string

	// Thread is the thread's state at admission, without its history.
	Thread *services.ThreadState

	// Settings starts as Thread.Settings and follows the updates to the running turn.
	Settings *services.Settings

	// Config is nil, and Extensions is empty, until the loop has loaded them.
	Config     *Config
	Extensions services.Offer

	ClientContext map[string]protocol.AdditionalContextEntry
	Metadata      model.Metadata
	OutputSchema  protocol.Raw

	// IsGoalTurn is true while the turn runs for the thread's goal and has received no user input.
	IsGoalTurn bool
}

// IsSubAgent reports whether another thread spawned this one.
func (s *Snapshot) IsSubAgent() bool { return s.Thread.ParentID != "" }

// IsPlanMode reports whether the collaboration mode is Plan.
func (s *Snapshot) IsPlanMode() bool {
	return s.Settings.CollaborationMode.Mode == protocol.ModeKindPlan
}

// CanSpawnAgents reports whether the thread may have sub-agents.
func (s *Snapshot) CanSpawnAgents() bool {
	agents := &s.Config.Agents
	return s.Config.Features["multi_agent"] && agents.Enabled && s.Thread.Depth < agents.MaxDepth
}

// ExtensionScope returns the scope from which the extension plugin loads skills and hooks.
func (s *Snapshot) ExtensionScope() services.ExtensionScope {
	config := s.Config.Config
	config.Instructions = nil // large, and unused by that plugin
	return s.Thread.Settings.NewExtensionScope(config)
}

// Store holds the current [Snapshot] of a turn. It is safe for concurrent use.
type Store struct {
	updateMu sync.Mutex
	current  atomic.Pointer[Snapshot]
}

// NewStore returns a store whose first snapshot is initial.
func NewStore(initial *Snapshot) *Store {
	store := &Store{}
	store.current.Store(initial)
	return store
}

// Load returns the current snapshot.
func (s *Store) Load() *Snapshot { return s.current.Load() }

// Update applies modify to a shallow copy of the current snapshot and publishes the copy.
func (s *Store) Update(modify func(*Snapshot)) {
	s.updateMu.Lock()
	defer s.updateMu.Unlock()
	next := *s.current.Load()
	modify(&next)
	s.current.Store(&next)
}

// UpdateSettings is [Store.Update] for individual fields of Settings.
func (s *Store) UpdateSettings(modify func(*services.Settings)) {
	s.Update(func(next *Snapshot) {
		next.Settings = new(*next.Settings)
		modify(next.Settings)
	})
}
