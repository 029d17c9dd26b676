package approval

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/services"
)

// NewKey identifies an action that the user can approve for the rest of the session.
func NewKey(parts ...any) string { return fmt.Sprintf("%#v", parts) }

// PermissionGrant is the access that the user has added to a sandbox.
type PermissionGrant struct {
	Write   []string `json:"write"`
	Network bool     `json:"network"`
}

// GrantState is the content of [Grants]. Its maps are copied on write, so a copy can be read without a lock.
type GrantState struct {
	ApprovedKeys map[string]bool            `json:"approved,omitempty"`
	Permissions  map[string]PermissionGrant `json:"widened,omitempty"` // by environment id

	// GrantedUnder is the thread's permissions at the latest approval or grant; nil if there is none.
	GrantedUnder *turnconfig.Permissions `json:"grantedUnder,omitzero"`
}

// Grants holds the approvals and permission grants of a session or of a turn.
// It is safe for concurrent use, and the zero value is empty.
type Grants struct {
	mu       sync.Mutex
	state    GrantState
	onChange func(GrantState)
}

// NewGrants returns grants that call onChange, under their lock, after each change.
func NewGrants(initial GrantState, onChange func(GrantState)) *Grants {
	return &Grants{state: initial, onChange: onChange}
}

func (g *Grants) getState() GrantState {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.state
}

func (g *Grants) updateState(modify func(*GrantState)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	modify(&g.state)
	if g.onChange != nil {
		g.onChange(g.state)
	}
}

// IsEmpty reports whether nothing has been approved or granted.
func (g *Grants) IsEmpty() bool { return g.getState().GrantedUnder == nil }

// Clear removes all approvals and grants.
func (g *Grants) Clear() {
	g.updateState(func(state *GrantState) { *state = GrantState{} })
}

// ClearIfNarrowed removes all approvals and grants if settings has narrower permissions than those that they extended.
func (g *Grants) ClearIfNarrowed(settings *services.Settings) {
	if g.IsEmpty() {
		return
	}
	g.updateState(func(state *GrantState) {
		if state.GrantedUnder != nil && turnconfig.GetPermissions(settings).IsNarrowerThan(*state.GrantedUnder) {
			*state = GrantState{}
		}
	})
}

func (g *Grants) hasKeys(keys []string) bool {
	approved := g.getState().ApprovedKeys
	return len(keys) > 0 && !slices.ContainsFunc(keys, func(key string) bool { return !approved[key] })
}

// addGrant calls modify and records the current permissions. It reads them
// under the lock, so that it cannot overwrite a concurrent ClearIfNarrowed with stale permissions.
func (g *Grants) addGrant(config *turnconfig.Store, modify func(*GrantState)) {
	g.updateState(func(state *GrantState) {
		state.GrantedUnder = new(turnconfig.GetPermissions(config.Load().Settings))
		modify(state)
	})
}

func (s *GrantState) addKeys(keys []string) {
	s.ApprovedKeys = copyMap(s.ApprovedKeys)
	for _, key := range keys {
		s.ApprovedKeys[key] = true
	}
}

func (s *GrantState) addPermissions(environmentID string, added PermissionGrant) {
	existing := s.Permissions[environmentID]
	s.Permissions = copyMap(s.Permissions)
	s.Permissions[environmentID] = PermissionGrant{
		Write:   slices.Concat(existing.Write, added.Write),
		Network: existing.Network || added.Network,
	}
}

// copyMap is maps.Clone, but never returns nil.
func copyMap[V any](source map[string]V) map[string]V { return maps.Collect(maps.All(source)) }

// applyTo adds the granted permissions to the sandbox of target.
func (g *Grants) applyTo(target *turnconfig.Target) {
	granted := g.getState().Permissions[target.PublicEnvironmentID()]
	target.Sandbox.Paths.Write = slices.Concat(target.Sandbox.Paths.Write, granted.Write)
	target.Sandbox.Network = target.Sandbox.Network || granted.Network
}
