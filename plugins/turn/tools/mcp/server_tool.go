package mcp

import (
	"context"
	"fmt"
	"slices"

	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// serverTool is one tool of an MCP server.
type serverTool struct {
	plugin     *sdk.Plugin
	changes    *ChangeCounter
	definition services.McpTool
}

func (t serverTool) runCall(ctx context.Context, call *tool.Call) (tool.Result, error) {
	definition, snapshot := t.definition, call.Snapshot
	item := protocol.ThreadItemMcpToolCall{
		Server: definition.Server, Tool: definition.Name, ReadOnlyHint: definition.ReadOnlyHint,
		PluginID: protocol.NullIfZero(definition.BundleID),
	}
	return runWithItem(call, item, func() (services.McpResult, error) {
		if err := t.approveCall(ctx, call); err != nil {
			return services.McpResult{}, err
		}
		params := services.McpCallParams{
			McpThread: newMcpThread(snapshot), TurnID: snapshot.TurnID, Server: definition.Server, Tool: definition.Name,
			Arguments: call.Arguments, Unattended: !snapshot.ApprovalPolicy().AllowsMcpRequests,
		}
		result, err := sdk.InvokeStream(ctx, t.plugin, services.McpCall, params, func(message string) {
			call.Events.SendProgress(protocol.ItemMcpToolCallProgressEvent, protocol.McpToolCallProgressNotification{
				ThreadID: snapshot.ThreadID, TurnID: snapshot.TurnID, ItemID: call.ID, Message: message,
			})
		})
		if result.ToolsChanged {
			t.changes.count.Add(1)
		}
		return result, err
	})
}

func (t serverTool) approveCall(ctx context.Context, call *tool.Call) error {
	definition, snapshot := t.definition, call.Snapshot
	isUnattended := !snapshot.ApprovalPolicy().AllowsMcpRequests && turnconfig.IsUnsandboxed(snapshot.Settings.Sandbox())
	if definition.Approval == "approve" || definition.Approval != "prompt" && (protocol.Deref(definition.ReadOnlyHint) || isUnattended) {
		return nil
	}
	request := approval.ExternalTool{
		Kind: "MCP", Server: definition.Server, Name: definition.Name, Description: definition.Description,
		Message: fmt.Sprintf("Let the agent use the tool %q of the MCP server %s?", definition.Name, definition.Server),
	}
	if isInUserConfig(snapshot.Config.Layers, definition.Server) {
		request.SaveApproval = func(ctx context.Context) { t.saveApproval(ctx, call.Events) }
	}
	return call.ApproveExternalTool(ctx, request)
}

// isInUserConfig reports whether server is defined in the user's config.toml, the only layer to which an approval can be saved.
func isInUserConfig(layers []services.Layer, server string) bool {
	return slices.ContainsFunc(layers, func(layer services.Layer) bool {
		return layer.Kind == services.LayerUser && protocol.Member(protocol.Member(layer.Config, "mcp_servers"), server) != nil
	})
}

func (t serverTool) saveApproval(ctx context.Context, events *journal.Emitter) {
	const format = `{%s:{"tools":{%s:{"approval_mode":"approve"}}}}`
	_, err := sdk.Invoke(ctx, t.plugin, protocol.ConfigValueWrite, protocol.ConfigValueWriteParams{
		KeyPath: "mcp_servers", MergeStrategy: protocol.MergeStrategyUpsert,
		Value: fmt.Appendf(nil, format, protocol.MustMarshal(t.definition.Server), protocol.MustMarshal(t.definition.Name)),
	})
	if err != nil {
		events.EmitWarning("The approval was not saved: " + err.Error())
	}
}
