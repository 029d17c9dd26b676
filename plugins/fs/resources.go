package fs

import (
	"context"
	"fmt"
	"sync"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

const maxResourcesPerConnection = 10_000

// resourceID identifies a watch or a search session. IDs are scoped to a connection.
type resourceID struct {
	Connection uint64 `json:"connection"`
	ID         string `json:"id"`
}

func newResourceID(call *sdk.Call, name string) (resourceID, error) {
	if call.Client == nil {
		return resourceID{}, protocol.InvalidRequest(protocol.KindNoClient, "a watch or a search session requires a client connection")
	}
	return resourceID{call.Client.Connection, name}, nil
}

// connectionResources holds the resources of one kind, such as watches, and stops each when its connection closes. A
// resource's state S is saved as host state, so it survives a restart of this plugin. The host serializes the calls for one
// resourceID.
type connectionResources[S any] struct {
	plugin *sdk.Plugin
	kind   string
	saved  sdk.HostState[savedResource[S]]

	mu           sync.Mutex
	byConnection map[uint64]map[string]resource[S]
}

type resource[S any] struct {
	state S
	stop  func()
}

type savedResource[S any] struct {
	Handle resourceID `json:"handle"`
	State  S          `json:"state"`
}

// newConnectionResources calls resume at start for each resource that the plugin's previous process saved.
func newConnectionResources[S any](p *sdk.Plugin, kind string, resume func(resourceID, S) (stop func())) *connectionResources[S] {
	r := &connectionResources[S]{
		plugin: p, kind: kind, saved: sdk.NewHostState[savedResource[S]](p, kind+"/"), byConnection: map[uint64]map[string]resource[S]{},
	}
	p.OnStart(func(context.Context) error {
		for entry, err := range r.saved.LoadAll() {
			if err != nil {
				return err
			}
			id, state := entry.Value.Handle, entry.Value.State
			if err := r.register(id, state, resume(id, state)); err != nil {
				return err
			}
		}
		return nil
	})
	return r
}

func (r *connectionResources[S]) get(id resourceID) (S, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry, ok := r.byConnection[id.Connection][id.ID]
	return entry.state, ok
}

// register stores a resource, and stops the previous one with the same id. It takes ownership of stop, even if it fails.
func (r *connectionResources[S]) register(id resourceID, state S, stop func()) error {
	r.mu.Lock()
	entries, isKnownConnection := r.byConnection[id.Connection]
	previous, hasPrevious := entries[id.ID]
	if !hasPrevious && len(entries) >= maxResourcesPerConnection {
		r.mu.Unlock()
		stop()
		return protocol.InvalidRequest("limitReached", "too many %s resources: the limit is %d per connection", r.kind,
			maxResourcesPerConnection)
	}
	if !isKnownConnection {
		r.byConnection[id.Connection] = map[string]resource[S]{}
	}
	r.byConnection[id.Connection][id.ID] = resource[S]{state, stop}
	r.saved.Save(id.getStateKey(), savedResource[S]{id, state})
	r.mu.Unlock()

	if hasPrevious {
		previous.stop()
	}
	if !isKnownConnection {
		context.AfterFunc(r.plugin.ConnectionContext(id.Connection), func() {
			if r.plugin.Context().Err() == nil { // if the plugin exits, its next process resumes the resources
				r.removeConnection(id.Connection)
			}
		})
	}
	return nil
}

func (r *connectionResources[S]) remove(id resourceID) {
	r.mu.Lock()
	entry, ok := r.byConnection[id.Connection][id.ID]
	delete(r.byConnection[id.Connection], id.ID)
	r.mu.Unlock()
	if ok {
		r.release(id, entry)
	}
}

func (r *connectionResources[S]) removeConnection(connection uint64) {
	r.mu.Lock()
	entries := r.byConnection[connection]
	delete(r.byConnection, connection)
	r.mu.Unlock()
	for name, entry := range entries {
		r.release(resourceID{connection, name}, entry)
	}
}

func (r *connectionResources[S]) release(id resourceID, entry resource[S]) {
	entry.stop()
	r.saved.Delete(id.getStateKey())
}

func (id resourceID) getStateKey() string { return fmt.Sprintf("%d/%s", id.Connection, id.ID) }

// notificationGate suppresses a resource's notifications once it is closed.
type notificationGate struct {
	mu     sync.Mutex
	closed bool
}

func (g *notificationGate) send(notify func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		notify()
	}
}

// close waits for a send in progress, and suppresses all later ones.
func (g *notificationGate) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
}
