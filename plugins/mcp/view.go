package mcp

import (
	"context"
	"maps"
	"slices"
	"time"

	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// view is an immutable snapshot of a thread's settings and bindings.
type view struct {
	*settings
	scope          services.McpThread
	extensions     protocol.Raw
	bindings       map[string]*binding // of the enabled servers
	generation     int64
	reloadedAt     time.Time // time of the last reload that the view includes
	updateSequence int
}

func (v *view) getBinding(name string) (*binding, error) {
	if b := v.bindings[name]; b != nil {
		return b, nil
	}
	return nil, newUnknownServerError(name)
}

func (m *manager) attachThread(ctx context.Context, _ *sdk.Call, scope services.McpThread) (protocol.Empty, error) {
	_, err := m.getView(ctx, scope)
	return protocol.Empty{}, err
}

// getView returns a thread's view. It reads the configuration only if the scope or the generation has changed.
func (m *manager) getView(ctx context.Context, scope services.McpThread) (*view, error) {
	t := m.getOrAddThread(scope.ThreadID)
	cached := t.getCurrentView()
	hasSameScope := cached != nil && isSameScope(cached.scope, scope)
	if hasSameScope && cached.generation == m.generation.Load() {
		return cached, nil
	}
	updated, err := t.updateView(ctx, scope)
	if err != nil && hasSameScope && ctx.Err() == nil && t.ctx.Err() == nil {
		m.plugin.Log().Warn("cannot read a thread's MCP settings; its servers are unchanged", "error", err)
		return cached, nil
	}
	return updated, err
}

func isSameScope(a, b services.McpThread) bool {
	return a.Scope.Cwd == b.Scope.Cwd && slices.Equal(a.DisabledBundles, b.DisabledBundles) &&
		maps.EqualFunc(a.Scope.Overrides, b.Scope.Overrides, slices.Equal)
}

// acquireView returns the view of the loaded thread, or of the placeholder thread if threadID is nil. The caller must call release.
func (m *manager) acquireView(ctx context.Context, threadID *string) (v *view, release func(), err error) {
	if threadID != nil {
		v, err = m.getLoadedView(ctx, *threadID)
		return v, func() {}, err
	}
	t, release := m.acquirePlaceholder()
	v, err = t.updateView(ctx, services.McpThread{})
	if err != nil {
		release()
	}
	return v, release, err
}

func (m *manager) getLoadedView(ctx context.Context, id string) (*view, error) {
	if cached := m.getCachedView(id); cached != nil {
		return m.getView(ctx, cached.scope) // changed thread settings apply from its next turn
	}
	scope, err := m.getScope(ctx, &id)
	if err != nil {
		return nil, err
	}
	return m.getView(ctx, scope)
}

// getScope returns the configuration scope of a loaded thread, or the user-level scope if id is nil.
func (m *manager) getScope(ctx context.Context, id *string) (services.McpThread, error) {
	if id == nil {
		return services.McpThread{}, nil
	}
	state, err := m.loadThread(ctx, *id)
	return services.McpThread{
		ThreadID:        *id,
		Scope:           services.ConfigScope{Cwd: state.Settings.Cwd, Overrides: state.Overrides},
		DisabledBundles: state.Settings.DisabledPluginIDs,
	}, err
}

func (m *manager) acquirePlaceholder() (t *thread, release func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t = m.getOrAddThreadLocked(noThread)
	t.refCount++
	return t, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		t.refCount--
		if t.idleTimer != nil {
			t.idleTimer.Stop()
		}
		t.idleTimer = time.AfterFunc(
			placeholderIdleTimeout,
			func() { m.removeThreadIf(noThread, func(t *thread) bool { return t.refCount == 0 }) },
		)
	}
}
