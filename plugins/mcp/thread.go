package mcp

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"spindle/plugins/mcp/session"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// noThread is the id of the placeholder thread, which serves the requests without a thread id.
const noThread = ""

// placeholderIdleTimeout is how long the placeholder thread's servers run after its last request.
const placeholderIdleTimeout = time.Minute

// thread holds the servers of one loaded thread.
type thread struct {
	manager *manager
	id      string

	// ctx is cancelled when the thread is removed.
	ctx    context.Context
	cancel context.CancelCauseFunc

	// refCount and idleTimer are used only by the placeholder thread. manager.mu guards them.
	refCount  int
	idleTimer *time.Timer

	mu          sync.Mutex
	view        *view // nil until the first update
	updateCount int   // number of updates started
}

// getOrAddThread returns the thread with this id, and creates it if necessary.
func (m *manager) getOrAddThread(id string) *thread {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.getOrAddThreadLocked(id)
}

func (m *manager) getOrAddThreadLocked(id string) *thread {
	t := m.threads[id]
	if t == nil {
		t = &thread{manager: m, id: id}
		t.ctx, t.cancel = context.WithCancelCause(m.plugin.Context())
		m.threads[id] = t
		if id != noThread {
			go m.removeIfUnloaded(t)
		}
	}
	return t
}

// removeIfUnloaded removes a thread that a request added after the thread's ThreadUnloaded event had been handled.
func (m *manager) removeIfUnloaded(t *thread) {
	if _, err := m.loadThread(t.ctx, t.id); protocol.HasKind(err, services.KindThreadNotFound) {
		m.removeThreadIf(t.id, func(found *thread) bool { return found == t })
	}
}

func (m *manager) loadThread(ctx context.Context, id string) (services.ThreadState, error) {
	return sdk.Invoke(ctx, m.plugin, services.ThreadLoad, services.LoadParams{ThreadID: id, NoHistory: true})
}

func (m *manager) listThreads() []*thread {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.threads))
}

func (m *manager) removeThread(id string) { m.removeThreadIf(id, func(*thread) bool { return true }) }

// removeThreadIf removes the thread and stops its servers if predicate, which runs with m.mu held, returns true.
func (m *manager) removeThreadIf(id string, predicate func(*thread) bool) {
	m.mu.Lock()
	t := m.threads[id]
	if t == nil || !predicate(t) {
		m.mu.Unlock()
		return
	}
	delete(m.threads, id)
	m.mu.Unlock()

	t.mu.Lock()
	defer t.mu.Unlock()
	t.cancel(protocol.InvalidRequest(services.KindThreadNotFound, "thread not found: %s", id))
	if t.view != nil {
		for _, b := range t.view.bindings {
			b.close((*session.Session).Close)
		}
	}
}

// getCachedView returns the thread's current view, or nil.
func (m *manager) getCachedView(id string) *view {
	m.mu.Lock()
	t := m.threads[id]
	m.mu.Unlock()
	if t == nil || id == noThread {
		return nil
	}
	return t.getCurrentView()
}

func (t *thread) getCurrentView() *view {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.view
}

// updateView reads the settings, starts new servers, and retires those that were removed or changed.
func (t *thread) updateView(ctx context.Context, scope services.McpThread) (_ *view, err error) {
	next := &view{scope: scope, generation: t.manager.generation.Load(), bindings: map[string]*binding{}}
	next.reloadedAt = protocol.Deref(t.manager.reloadedAt.Load())
	t.mu.Lock()
	t.updateCount++
	next.updateSequence = t.updateCount
	previous := t.view
	t.mu.Unlock()

	// The extensions are fixed at the first update; otherwise a new subscriber would restart the servers.
	if previous != nil {
		next.extensions = previous.extensions
	} else {
		next.extensions, err = t.manager.getCommonExtensions(ctx, t.id)
		if err != nil {
			return nil, err
		}
	}
	next.settings, err = t.manager.resolveSettings(ctx, scope, next.extensions)
	if err != nil {
		return nil, err
	}
	return t.applyView(next)
}

func (t *thread) applyView(next *view) (*view, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return nil, context.Cause(t.ctx)
	}
	var previousBindings map[string]*binding
	var wasReloaded bool
	if t.view != nil {
		if t.view.updateSequence > next.updateSequence {
			return t.view, nil
		}
		previousBindings, wasReloaded = t.view.bindings, next.reloadedAt.After(t.view.reloadedAt)
	}
	for _, s := range next.servers {
		switch b := previousBindings[s.name]; {
		case !s.isEnabled():
		case b != nil && b.getServer().launchKey == s.launchKey:
			b.server.Store(s)
			next.bindings[s.name] = b
			if wasReloaded {
				b.restartIfDown(next.reloadedAt)
			}
		default:
			next.bindings[s.name] = t.bindServer(s, next.reloadedAt)
		}
	}
	for name, b := range previousBindings {
		if next.bindings[name] != b {
			b.close((*session.Session).Retire)
		}
	}
	t.view = next
	return next, nil
}
