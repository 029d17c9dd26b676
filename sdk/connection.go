package sdk

import (
	"context"
	"fmt"
	"sync"

	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// connectionContexts holds a context for each open connection that the plugin has requested one for.
type connectionContexts struct {
	mu   sync.Mutex
	byID map[uint64]connectionContext
}

type connectionContext struct {
	ctx    context.Context
	cancel context.CancelFunc
}

// ConnectionContext returns the [Plugin.ConnectionContext] of the client that sent the request.
// If a plugin sent the request, it returns [Plugin.Context].
func (c *Call) ConnectionContext() context.Context {
	if c.Client == nil {
		return c.Plugin.ctx
	}
	return c.Plugin.ConnectionContext(c.Client.Connection)
}

// ConnectionContext returns a context that is cancelled when the connection closes or the plugin exits.
// Use it with [context.AfterFunc] to release what a client owns. It does not block: if the connection
// is already closed, the context is cancelled after one round trip to the host.
// Call it in [Plugin.OnStart] or later.
func (p *Plugin) ConnectionContext(connection uint64) context.Context {
	p.connections.mu.Lock()
	defer p.connections.mu.Unlock()
	entry, found := p.connections.byID[connection]
	if !found {
		entry.ctx, entry.cancel = context.WithCancel(p.ctx)
		p.connections.byID[connection] = entry
		go p.cancelIfDisconnected(connection)
	}
	return entry.ctx
}

// cancelIfDisconnected covers a connection that closed before its context was created, possibly
// while the plugin was not running. It relies on the host subscribing only open connections to a topic.
func (p *Plugin) cancelIfDisconnected(connection uint64) {
	topic := fmt.Sprintf("spindle/connection/%s/%d", p.env.Name, connection)
	p.Subscribe(topic, connection)
	subscribers, _ := p.Subscribers(p.ctx, topic) // fails only when the plugin is exiting
	p.CloseTopic(topic)
	if len(subscribers) == 0 {
		p.connections.cancel(connection)
	}
}

// handleConnectionClosed runs on the stream's reader, so that a slow watcher does not delay the cancellation.
func (p *Plugin) handleConnectionClosed(frame *wire.Frame) {
	var client Client
	if err := protocol.Unmarshal(frame.Payload, &client); err != nil {
		p.log.Error("cannot decode a notification", "method", frame.Method, "error", err)
		return
	}
	p.connections.cancel(client.Connection)
}

func (c *connectionContexts) cancel(connection uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry, found := c.byID[connection]; found {
		entry.cancel()
		delete(c.byID, connection)
	}
}
