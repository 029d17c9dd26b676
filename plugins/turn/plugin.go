// Package turn is the plugin that runs turns. This package has the request
// handlers and registers the model providers and the tools; its subpackages do the work.
//
// The plugin stores nothing itself: the thread plugin stores events and notifies
// clients, and the exec and mcp plugins perform side effects.
package turn

import (
	"context"

	"spindle/internal/panics"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/model/anthropic"
	"spindle/plugins/turn/model/chat"
	"spindle/plugins/turn/model/responses"
	"spindle/plugins/turn/realtime"
	"spindle/plugins/turn/session"
	"spindle/plugins/turn/subagent"
	"spindle/plugins/turn/terminal"
	"spindle/plugins/turn/tools/agent"
	"spindle/plugins/turn/tools/mcp"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// New builds the plugin.
func New() *sdk.Plugin {
	plugin := sdk.NewPlugin("turn")
	subAgents := subagent.NewRegistry(plugin)
	mcpChanges := mcp.WatchChanges(plugin)
	var manager *session.Manager
	manager = session.NewManager(session.Dependencies{
		Plugin: plugin, Model: newModelClient(), SubAgents: subAgents,
		NewThreadTools: func(terminals *terminal.Table) session.ThreadTools {
			return newThreadTools(plugin, terminals, agent.NewTools(plugin, subAgents, manager), mcpChanges)
		},
	})
	handlers{plugin: plugin, manager: manager}.registerMethods()
	realtime.Register(plugin, manager.RunTextTurn)

	invalidateConfig := func(context.Context, protocol.Empty) { manager.InvalidateConfig() }
	sdk.Watch(plugin, services.ConfigChanged, invalidateConfig)
	sdk.Watch(plugin, services.BundlesChanged, invalidateConfig)
	sdk.Watch(plugin, sdk.Draining, func(context.Context, protocol.Empty) { manager.StartDraining() })
	sdk.Watch(plugin, services.ThreadUnloaded, func(_ context.Context, ref services.ThreadRef) {
		go panics.Log(func() { manager.CloseSession(ref.ThreadID) })
	})
	plugin.OnStart(func(context.Context) error {
		manager.RestoreHostState()
		return nil
	})
	plugin.OnStop(manager.Shutdown)
	return plugin
}

// newModelClient registers the provider of each wire API.
func newModelClient() *model.Client {
	return model.NewClient(map[services.WireAPI]model.Provider{
		services.WireResponses: responses.NewProvider(),
		services.WireChat:      chat.NewProvider(),
		services.WireAnthropic: anthropic.NewProvider(),
	})
}
