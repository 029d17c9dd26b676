package mcp

import (
	"context"
	"time"

	"spindle/internal/panics"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// reload validates the settings, replies, and then updates the threads.
// A thread that is used before that update updates itself, because its view has an older generation.
func (m *manager) reload(ctx context.Context, call *sdk.Call, _ protocol.Empty) (protocol.McpServerRefreshResponse, error) {
	if _, err := m.resolveSettings(ctx, services.McpThread{}, nil); err != nil {
		return protocol.McpServerRefreshResponse{}, err
	}
	m.reloadedAt.Store(new(time.Now()))
	m.generation.Add(1)
	// Other plugins may have cached that a thread has no servers.
	sdk.Notify(m.plugin, sdk.ToPlugins, services.ConfigChanged, protocol.Empty{})
	call.After(func() { m.updateLoadedThreads(ctx) })
	return protocol.McpServerRefreshResponse{}, nil
}

func (m *manager) handleConfigChanged(ctx context.Context, _ protocol.Empty) {
	m.generation.Add(1)
	go panics.Log(func() { m.updateAttachedThreads(ctx) })
}

func (m *manager) handleBundlesChanged(ctx context.Context, _ protocol.Empty) {
	m.generation.Add(1)
	go panics.Log(func() { m.updateLoadedThreads(ctx) })
}

func (m *manager) updateAttachedThreads(ctx context.Context) {
	for _, t := range m.listThreads() {
		if cached := t.getCurrentView(); cached != nil && cached.generation != m.generation.Load() {
			if _, err := t.updateView(ctx, cached.scope); err != nil {
				m.plugin.Log().Debug("cannot update a thread's MCP servers", "thread", t.id, "error", err)
			}
		}
	}
}

// updateLoadedThreads updates every loaded thread, including those that have had no server.
func (m *manager) updateLoadedThreads(ctx context.Context) {
	m.updateAttachedThreads(ctx)
	for params := (protocol.ThreadLoadedListParams{}); ; {
		loaded, err := sdk.Invoke(ctx, m.plugin, protocol.ThreadLoadedList, params)
		if err != nil {
			m.plugin.Log().Debug("cannot list the loaded threads", "error", err)
			return
		}
		for _, id := range loaded.Data {
			if _, err := m.getLoadedView(ctx, id); err != nil {
				m.plugin.Log().Debug("cannot update a thread's MCP servers", "thread", id, "error", err)
			}
		}
		params.Cursor = loaded.NextCursor
		if params.Cursor == nil {
			return
		}
	}
}

// restartIfDown calls [binding.restartIfDown] for the matching servers of every thread.
func (m *manager) restartIfDown(since time.Time, matches func(*server) bool) {
	for _, t := range m.listThreads() {
		if v := t.getCurrentView(); v != nil {
			for _, b := range v.bindings {
				if matches(b.getServer()) {
					b.restartIfDown(since)
				}
			}
		}
	}
}
