package external

import (
	"context"
	"fmt"

	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/tool"
	"spindle/sdk"
)

// ListPluginTools returns the tools that other plugins have added.
func ListPluginTools(ctx context.Context, plugin *sdk.Plugin) (tools []tool.Tool, err error) {
	definitions, err := plugin.Tools(ctx)
	for _, definition := range definitions {
		spec := &tool.Spec{Name: definition.Name, Description: definition.Description, Parameters: definition.InputSchema}
		tools = append(tools, tool.New(spec, func(ctx context.Context, call *tool.Call) (tool.Result, error) {
			return runPluginTool(ctx, plugin, call, definition)
		}))
	}
	return tools, err
}

func runPluginTool(ctx context.Context, plugin *sdk.Plugin, call *tool.Call, definition sdk.Tool) (tool.Result, error) {
	item, err := startItem(call, "")
	if err != nil {
		return nil, err
	}
	text, err := approveAndCall(ctx, plugin, call, definition)
	if err != nil {
		text = err.Error()
	}
	item.complete(newTextContent(text), err == nil)
	return tool.NewTextResult(text), err
}

func approveAndCall(ctx context.Context, plugin *sdk.Plugin, call *tool.Call, definition sdk.Tool) (string, error) {
	snapshot := call.Snapshot
	if definition.NeedsApproval || snapshot.ApprovalPolicy().RequiresApprovalAlways {
		err := call.ApproveExternalTool(ctx, approval.ExternalTool{
			Kind: "plugin", Server: "spindle", Name: definition.Name, Description: definition.Description,
			Message: fmt.Sprintf("Let the agent use the plugin tool %q? It runs outside the sandbox.", definition.Name),
		})
		if err != nil {
			return "", err
		}
	}
	return plugin.CallTool(ctx, definition.Name, sdk.ToolCall{
		ThreadID: snapshot.ThreadID, TurnID: snapshot.TurnID, CallID: call.ID, Cwd: snapshot.Settings.Cwd, Arguments: call.Arguments,
	})
}
