// Package live manages loaded threads: their leases, commits, notifications and recovery after a plugin restart.
//
// Each change to a thread holds that thread's mutex, which is never held across a call to another plugin.
package live

import (
	"context"
	"slices"
	"sync"

	"spindle/plugins/thread/codex"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Manager owns the threads that are loaded on this host, and makes every change that needs a thread's lease.
type Manager struct {
	plugin             *sdk.Plugin
	durable, ephemeral *store.Lazy
	imports            *codex.AutoImporter
	owner              store.LeaseOwner // set by Restore

	// The host state of each loaded thread: its session, and the last commit whose notifications were sent.
	sessions    sdk.HostState[Session]
	sentCommits sdk.HostState[int64]

	mu          sync.Mutex
	threads     map[string]*Thread
	loadedCount int
}

// NewManager returns a Manager with no loaded thread. Ephemeral threads are stored in ephemeral, and all others in durable.
func NewManager(plugin *sdk.Plugin, durable, ephemeral *store.Lazy, imports *codex.AutoImporter) *Manager {
	return &Manager{
		plugin:      plugin,
		durable:     durable,
		ephemeral:   ephemeral,
		imports:     imports,
		threads:     map[string]*Thread{},
		sessions:    sdk.NewHostState[Session](plugin, "session/"),
		sentCommits: sdk.NewHostState[int64](plugin, "announced/"),
	}
}

func (m *Manager) selectStore(ephemeral bool) *store.Lazy {
	if ephemeral {
		return m.ephemeral
	}
	return m.durable
}

// lockThread returns the thread id with its mutex locked. The thread need not be loaded, or even exist.
func (m *Manager) lockThread(id string) *Thread {
	m.mu.Lock()
	t := m.threads[id]
	if t == nil {
		t = &Thread{ID: id}
		m.threads[id] = t
	}
	t.refCount++
	m.mu.Unlock()
	t.mu.Lock()
	return t
}

// unlockThread unlocks t, and releases its lease if it is not loaded.
func (m *Manager) unlockThread(t *Thread) {
	if t.Store != nil && !t.IsLoaded() {
		m.releaseLease(t)
		t.Store = nil
	}
	t.mu.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	t.refCount--
	if t.refCount == 0 && !t.IsLoaded() {
		delete(m.threads, t.ID)
	}
}

// Lock excludes commits to the thread id, and their notifications, until unlock is called.
func (m *Manager) Lock(id string) (unlock func()) {
	t := m.lockThread(id)
	return func() { m.unlockThread(t) }
}

// withLoaded runs work on a loaded thread while holding its mutex.
func (m *Manager) withLoaded(id string, work func(*Thread) error) error {
	id, err := request.ParseID(request.ThreadLabel, id)
	if err != nil {
		return err
	}
	t := m.lockThread(id)
	defer m.unlockThread(t)
	if !t.IsLoaded() {
		return request.NewNotFoundError(id)
	}
	return work(t)
}

// IfLoaded runs work on the locked thread id if it is loaded, and logs an error from work under the message failure.
func (m *Manager) IfLoaded(id, failure string, work func(*Thread) error) {
	if m.getSnapshot(id) == nil {
		return
	}
	if err := m.withLoaded(id, work); !protocol.HasKind(err, services.KindThreadNotFound) {
		request.LogFailure(m.plugin, failure, id, err)
	}
}

func (m *Manager) getSnapshot(id string) *snapshot {
	m.mu.Lock()
	defer m.mu.Unlock()
	if t := m.threads[id]; t != nil {
		return t.snapshot.Load()
	}
	return nil
}

// IsEphemeral reports whether id is a loaded thread that is not in the durable store.
func (m *Manager) IsEphemeral(id string) bool {
	loaded := m.getSnapshot(id)
	return loaded != nil && loaded.ephemeral
}

// listIDs returns the sorted ids of the loaded threads for which matches is true.
func (m *Manager) listIDs(matches func(*snapshot) bool) []string {
	var ids []string
	m.mu.Lock()
	for id, t := range m.threads {
		if loaded := t.snapshot.Load(); loaded != nil && matches(loaded) {
			ids = append(ids, id)
		}
	}
	m.mu.Unlock()
	slices.Sort(ids)
	return ids
}

// ListLoadedIDs returns the sorted ids of all loaded threads.
func (m *Manager) ListLoadedIDs() []string { return m.listIDs(func(*snapshot) bool { return true }) }

func (m *Manager) adjustLoadedCount(change int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.loadedCount += change
	m.plugin.SetGauge("core.threads.live", m.loadedCount)
}

// Sync returns once the commits to a thread are durable. For an ephemeral thread it does nothing.
func (m *Manager) Sync(_ context.Context, _ *sdk.Call, ref services.ThreadRef) (protocol.Empty, error) {
	if m.IsEphemeral(ref.ThreadID) {
		return protocol.Empty{}, nil
	}
	return protocol.Empty{}, m.durable.Sync()
}
