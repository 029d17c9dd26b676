package turn

import (
	"context"

	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/loop"
	"spindle/plugins/turn/terminal"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/tools/agent"
	"spindle/plugins/turn/tools/external"
	"spindle/plugins/turn/tools/file"
	"spindle/plugins/turn/tools/goal"
	"spindle/plugins/turn/tools/mcp"
	"spindle/plugins/turn/tools/shell"
	"spindle/plugins/turn/tools/user"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
)

// threadTools holds the tool dependencies that last as long as a thread is loaded.
type threadTools struct {
	plugin     *sdk.Plugin
	terminals  *terminal.Table
	agents     *agent.Tools
	mcpCatalog *mcp.Catalog
}

func newThreadTools(plugin *sdk.Plugin, terminals *terminal.Table, agents *agent.Tools, mcpChanges *mcp.ChangeCounter) *threadTools {
	return &threadTools{plugin: plugin, terminals: terminals, agents: agents, mcpCatalog: mcp.NewCatalog(plugin, mcpChanges)}
}

// toolset is the [loop.Toolset] of one turn.
type toolset struct {
	thread  *threadTools
	events  *journal.Emitter
	shell   *shell.Tools
	patcher *file.Patcher

	pluginTools []tool.Tool
	mcpListing  *mcp.Listing // nil until LoadMcpTools
}

func (t *threadTools) NewToolset(events *journal.Emitter) loop.Toolset {
	patcher := file.NewPatcher(t.plugin)
	commandRules := approval.NewCommandRules(t.plugin.Env().Home, events)
	return &toolset{thread: t, events: events, shell: shell.NewTools(t.plugin, t.terminals, commandRules, patcher), patcher: patcher}
}

// AddReviewTools registers the tools that inspect the workspace.
func (s *toolset) AddReviewTools(registry *tool.Registry, _ *turnconfig.Snapshot) {
	s.addInspectionTools(registry)
	registry.AddTools(s.shell.NewReadFile(), s.shell.NewSearchFiles())
}

func (s *toolset) addInspectionTools(registry *tool.Registry) {
	registry.AddTools(s.shell.NewExecCommand(), s.shell.NewWriteStdin(), file.NewViewImage(s.thread.plugin))
}

// AddAgentTools registers all tools, in the order in which a request declares them. Each tool's spec decides whether it is enabled.
func (s *toolset) AddAgentTools(registry *tool.Registry, snapshot *turnconfig.Snapshot) {
	plugin, agents := s.thread.plugin, s.thread.agents
	s.addInspectionTools(registry)
	addToolsUnless := func(isDeferred bool, tools ...tool.Tool) {
		if isDeferred {
			registry.AddDeferredTools(tools...)
		} else {
			registry.AddTools(tools...)
		}
	}
	addToolsUnless(snapshot.HasFileTools(), s.patcher.NewApplyPatch())
	registry.AddTools(user.NewUpdatePlan(), user.NewRequestPermissions())
	addToolsUnless(!snapshot.Config.Features["default_mode_request_user_input"], user.NewRequestUserInput())
	registry.AddDeferredTools(
		goal.NewCreateGoal(plugin), goal.NewGetGoal(plugin), goal.NewUpdateGoal(plugin),
		agents.NewSpawnAgent(), agents.NewSendInput(), agents.NewWaitAgent(), agents.NewCloseAgent(), agents.NewResumeAgent(),
	)
	registry.AddExternalTools(external.NewDynamicTools(plugin, snapshot.Settings.DynamicTools)...)
	registry.AddExternalTools(s.pluginTools...)
	// These names are not reserved, so an external tool that has one takes precedence.
	registry.AddTools(s.shell.NewReadFile(), s.shell.NewSearchFiles(), s.patcher.NewEditFile(), s.patcher.NewWriteFile())
	if s.mcpListing != nil && len(s.mcpListing.Tools) > 0 {
		registry.AddDeferredTools(mcp.NewListResources(plugin), mcp.NewReadResource(plugin))
		registry.AddExternalTools(s.mcpListing.Tools...)
	}
	registry.AddSearchTools()
}

func (s *toolset) LoadPluginTools(ctx context.Context) (err error) {
	s.pluginTools, err = external.ListPluginTools(ctx, s.thread.plugin)
	return err
}

func (s *toolset) LoadMcpTools(ctx context.Context, snapshot *turnconfig.Snapshot) (err error) {
	s.mcpListing, err = s.thread.mcpCatalog.LoadListing(ctx, snapshot, s.events, s.mcpListing)
	return err
}

// GetContextSections returns no section before LoadMcpTools, so that the previous turn's section is not revoked.
func (s *toolset) GetContextSections() []history.Section {
	if s.mcpListing == nil {
		return nil
	}
	return []history.Section{s.mcpListing.Instructions}
}

func (s *toolset) PrepareForItem(snapshot *turnconfig.Snapshot, item history.Item) {
	s.shell.PrepareForItem(snapshot, item)
}
