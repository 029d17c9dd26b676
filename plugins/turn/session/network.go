package session

import (
	"context"

	"spindle/plugins/turn/approval"
	"spindle/sdk/services"
)

// ReviewHost decides on a proxied connection of a thread's command, which may have outlived the turn that started it.
func (m *Manager) ReviewHost(ctx context.Context, params services.HostReviewParams) services.HostDecision {
	homeDir := m.Plugin.Env().Home
	finished := make(chan struct{})
	defer close(finished)

	s := m.lockSession(params.Terminal.ThreadID)
	active, layers := s.activeTurn, s.lastConfigLayers
	if active != nil {
		active.userCommands = append(active.userCommands, finished) // the turn must not end while its approval is pending
		layers = active.getConfigLayers()
	}
	m.unlockSession(s)

	if decision := approval.CheckHost(homeDir, layers, s.grants, params); decision != nil {
		return *decision
	}
	if active == nil {
		return services.HostDecision{Reason: "the host is not listed, and no turn is running in which to ask", IsProvisional: true}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(active.ctx, cancel)()
	return active.approver.ApproveHost(ctx, approval.NewUser(m.Plugin, active.events), homeDir, params)
}

// getConfigLayers returns the previous turn's layers until t has loaded its own. The caller holds the session's mutex.
func (t *turn) getConfigLayers() []services.Layer {
	if config := t.config.Load().Config; config != nil {
		return config.Layers
	}
	return t.session.lastConfigLayers
}
