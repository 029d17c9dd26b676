package mcp

import (
	"context"
	"slices"
	"sync"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

// The client extensions that are advertised to servers. The plugin cannot forward the requests of any other extension.
const (
	extensionForm        = "openai/form"
	extensionElicitation = "openai/elicitation"
	extensionUI          = "io.modelcontextprotocol/ui"
)

// client is one client connection.
type client struct {
	id         uint64
	extensions map[string]protocol.Raw

	// ctx is cancelled when the connection closes.
	ctx context.Context
}

// clientRegistry holds the open connections by id.
type clientRegistry struct {
	mu   sync.Mutex
	open map[uint64]*client
}

// getOrAddClient returns the client of a connection. Its entry is removed when the connection closes.
func (m *manager) getOrAddClient(info sdk.Client) *client {
	m.clients.mu.Lock()
	defer m.clients.mu.Unlock()
	if existing := m.clients.open[info.Connection]; existing != nil {
		return existing
	}
	added := &client{id: info.Connection, extensions: getExtensions(info), ctx: m.plugin.ConnectionContext(info.Connection)}
	m.clients.open[added.id] = added
	context.AfterFunc(added.ctx, func() {
		m.clients.mu.Lock()
		defer m.clients.mu.Unlock()
		delete(m.clients.open, added.id)
	})
	return added
}

func getExtensions(info sdk.Client) map[string]protocol.Raw {
	extensions := map[string]protocol.Raw{}
	if info.FormElicitation || protocol.Member(info.Extensions, extensionForm) != nil {
		extensions[extensionForm] = protocol.Raw("{}")
	}
	if protocol.Member(protocol.Member(info.Extensions, extensionElicitation), "form") != nil {
		extensions[extensionElicitation] = protocol.Raw(`{"form":{}}`)
	}
	if ui := protocol.Member(info.Extensions, extensionUI); ui.Kind() == '{' {
		extensions[extensionUI] = ui
	}
	return extensions
}

// getCommonExtensions returns, as a JSON object, the extensions that every subscriber of the thread supports.
// For a thread without subscribers, it returns those that every client supports.
func (m *manager) getCommonExtensions(ctx context.Context, threadID string) (_ protocol.Raw, err error) {
	var subscribers []uint64
	if threadID != noThread {
		subscribers, err = m.plugin.Subscribers(ctx, threadID)
		if err != nil {
			return nil, err
		}
	}
	m.clients.mu.Lock()
	defer m.clients.mu.Unlock()
	common, isMissing := map[string]protocol.Raw{}, map[string]bool{}
	for id, c := range m.clients.open {
		if c.ctx.Err() != nil || len(subscribers) > 0 && !slices.Contains(subscribers, id) {
			continue
		}
		for _, name := range []string{extensionForm, extensionElicitation, extensionUI} {
			common[name] = c.extensions[name]
			isMissing[name] = isMissing[name] || common[name] == nil
		}
	}
	for name := range common {
		if isMissing[name] {
			delete(common, name)
		}
	}
	return protocol.Marshal(common)
}
