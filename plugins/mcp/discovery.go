package mcp

import (
	"maps"
	"slices"
	"sync"

	"spindle/plugins/mcp/session"
)

// discoveryRegistry holds the discovery groups by launchKey.
type discoveryRegistry struct {
	mu          sync.Mutex
	byLaunchKey map[string]*discovery
}

// discovery is a group of bindings and the shared instance that provides their tool list. It exists while it has a binding.
type discovery struct {
	instance *serverInstance
	bindings map[*binding]struct{}
}

func (m *manager) joinDiscovery(b *binding) {
	registry := &m.discoveries
	registry.mu.Lock()
	defer registry.mu.Unlock()
	if registry.byLaunchKey == nil {
		registry.byLaunchKey = map[string]*discovery{}
	}
	s := b.getServer()
	if registry.byLaunchKey[s.launchKey] == nil {
		registry.byLaunchKey[s.launchKey] = &discovery{bindings: map[*binding]struct{}{}}
	}
	b.discovery = registry.byLaunchKey[s.launchKey]
	b.discovery.bindings[b] = struct{}{}
	if b.discovery.instance == nil || b.discovery.instance.hasFailed() {
		m.launchSharedInstance(b)
	}
}

func (m *manager) leaveDiscovery(b *binding) {
	registry := &m.discoveries
	registry.mu.Lock()
	defer registry.mu.Unlock()
	delete(b.discovery.bindings, b)
	if len(b.discovery.bindings) == 0 {
		delete(registry.byLaunchKey, b.getServer().launchKey)
		b.discovery.instance.stop((*session.Session).Retire)
	}
}

// getSharedInstance returns the binding's shared instance, after replacing it if isStale is not nil and matches it.
func (m *manager) getSharedInstance(b *binding, isStale func(*serverInstance) bool) *serverInstance {
	m.discoveries.mu.Lock()
	defer m.discoveries.mu.Unlock()
	if _, joined := b.discovery.bindings[b]; joined && isStale != nil && isStale(b.discovery.instance) {
		m.launchSharedInstance(b)
	}
	return b.discovery.instance
}

// launchSharedInstance replaces the shared instance, which must be absent or down. The caller holds m.discoveries.mu.
func (m *manager) launchSharedInstance(b *binding) {
	instance := m.launchServer(b.getServer(), nil)
	b.discovery.instance = instance
	go func() {
		<-instance.done
		if instance.err != nil {
			return
		}
		m.discoveries.mu.Lock()
		group := slices.Collect(maps.Keys(b.discovery.bindings))
		m.discoveries.mu.Unlock()
		for _, other := range group {
			other.notifyRecovery(instance)
		}
	}()
}
