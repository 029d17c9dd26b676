// Package subagent tracks the status of the child threads that turns spawn.
package subagent

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

// TurnController runs the turns of child threads. The session manager implements it.
type TurnController interface {
	// SubmitInput starts a turn, or steers the active one.
	SubmitInput(ctx context.Context, params protocol.TurnStartParams, onAccepted func(protocol.Turn)) error

	// InterruptAndWait interrupts the thread's active turn, if any, and waits for it to end.
	InterruptAndWait(threadID string)

	// CloseSession discards the thread's grants, background commands and sub-agents.
	CloseSession(threadID string)
}

// Registry holds the sub-agents of all threads. It is safe for concurrent use.
type Registry struct {
	hostState sdk.HostState[*child] // outlives a restart of this plugin

	mu             sync.Mutex
	children       map[string]*child // by thread id
	reservedCounts map[string]int    // by parent id: the slots of children that have no id yet
	changed        chan struct{}     // closed at the next status change
}

type child struct {
	ParentID     string                    `json:"parentId"`
	State        protocol.CollabAgentState `json:"state"`
	latestTurnID string
}

// NewRegistry returns an empty registry.
func NewRegistry(plugin *sdk.Plugin) *Registry {
	hostState := sdk.NewHostState[*child](plugin, "subAgent/")
	return &Registry{hostState: hostState, children: map[string]*child{}, reservedCounts: map[string]int{}}
}

// IsRunning reports whether a child has a turn, or is about to start one.
func IsRunning(state protocol.CollabAgentState) bool {
	return state.Status == protocol.CollabAgentStatusRunning || state.Status == protocol.CollabAgentStatusPendingInit
}

// IsOpen reports whether state is that of a sub-agent that exists and has not been closed.
func IsOpen(state protocol.CollabAgentState) bool {
	return state.Status != protocol.CollabAgentStatusNotFound && state.Status != protocol.CollabAgentStatusShutdown
}

// RestoreChildren adds the children of this plugin's previous process, and returns
// their parents' ids. A turn that was running ended with that process.
func (r *Registry) RestoreChildren() (parentIDs []string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for entry, loadErr := range r.hostState.LoadAll() {
		if loadErr != nil {
			err = errors.Join(err, loadErr)
			continue
		}
		restored := entry.Value
		if IsRunning(restored.State) {
			message := "its turn was aborted by a restart; use send_input to continue it"
			restored.State = protocol.CollabAgentState{Status: protocol.CollabAgentStatusErrored, Message: &message}
		}
		r.children[entry.ID] = restored
		parentIDs = append(parentIDs, restored.ParentID)
	}
	return parentIDs, err
}

// ReserveSlot counts one more child against the parent's limit until release is called. release is idempotent.
func (r *Registry) ReserveSlot(parentID string, limit int) (release func(), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	openCount := r.reservedCounts[parentID]
	for _, entry := range r.children {
		if entry.ParentID == parentID && IsOpen(entry.State) {
			openCount++
		}
	}
	if openCount >= limit {
		return nil, fmt.Errorf("agent thread limit reached (max %d): close an agent first", limit)
	}
	r.reservedCounts[parentID]++
	return sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.reservedCounts[parentID]--
		if r.reservedCounts[parentID] == 0 {
			delete(r.reservedCounts, parentID)
		}
	}), nil
}

// AddChild registers a child. The caller holds a slot from [Registry.ReserveSlot].
func (r *Registry) AddChild(parentID, id string, status protocol.CollabAgentStatus) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.children[id] = &child{ParentID: parentID, State: protocol.CollabAgentState{Status: status}}
	r.hostState.Save(id, r.children[id])
}

// RecordTurnStart marks a child as running, whether its parent or a client started the turn.
func (r *Registry) RecordTurnStart(id, turnID string) {
	r.updateOpenChild(id, func(entry *child) {
		entry.latestTurnID = turnID
		entry.State = protocol.CollabAgentState{Status: protocol.CollabAgentStatusRunning}
	})
}

// RecordTurnEnd sets a child's state, unless a later turn has started.
func (r *Registry) RecordTurnEnd(id, turnID string, state protocol.CollabAgentState) {
	r.updateOpenChild(id, func(entry *child) {
		if entry.latestTurnID == turnID {
			entry.State = state
		}
	})
}

// MarkClosed frees a child's slot. Its turns no longer change its state.
func (r *Registry) MarkClosed(id string) {
	r.updateOpenChild(id, func(entry *child) { entry.State.Status = protocol.CollabAgentStatusShutdown })
}

func (r *Registry) updateOpenChild(id string, modify func(*child)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry := r.children[id]
	if entry == nil || !IsOpen(entry.State) {
		return
	}
	modify(entry)
	r.hostState.Save(id, entry)
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// GetState returns the state of a child. The status is notFound unless parentID is its parent.
func (r *Registry) GetState(parentID, id string) protocol.CollabAgentState {
	r.mu.Lock()
	defer r.mu.Unlock()
	if entry := r.children[id]; entry != nil && entry.ParentID == parentID {
		return entry.State
	}
	return protocol.CollabAgentState{Status: protocol.CollabAgentStatusNotFound}
}

// WaitForIdle returns the states of those ids that are not running, as soon as there is one or ctx ends.
func (r *Registry) WaitForIdle(ctx context.Context, parentID string, ids []string) map[string]protocol.CollabAgentState {
	for {
		changed := r.getChangeSignal()
		idle := map[string]protocol.CollabAgentState{}
		for _, id := range ids {
			if state := r.GetState(parentID, id); !IsRunning(state) {
				idle[id] = state
			}
		}
		if len(idle) > 0 || ctx.Err() != nil {
			return idle
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (r *Registry) getChangeSignal() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.changed == nil {
		r.changed = make(chan struct{})
	}
	return r.changed
}

// ListChildren returns the thread ids of a parent's children.
func (r *Registry) ListChildren(parentID string) (ids []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, entry := range r.children {
		if entry.ParentID == parentID {
			ids = append(ids, id)
		}
	}
	return ids
}

// RemoveChildren unregisters a parent's children and returns their thread ids.
func (r *Registry) RemoveChildren(parentID string) (ids []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, entry := range r.children {
		if entry.ParentID == parentID {
			ids = append(ids, id)
			delete(r.children, id)
			r.hostState.Delete(id)
		}
	}
	return ids
}
