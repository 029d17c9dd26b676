// Package external adapts the tools that another process defines and runs: a client's dynamic tools, and the tools of other plugins.
package external

import (
	"context"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/media"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/tool"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// NewDynamicTools returns the tools that the client has declared for a thread.
func NewDynamicTools(plugin *sdk.Plugin, specs []protocol.DynamicToolSpec) (tools []tool.Tool) {
	addTool := func(declaration model.Tool, isDeferred bool) {
		spec := &tool.Spec{Tool: declaration, IsDeferred: isDeferred}
		tools = append(tools, tool.New(spec, func(ctx context.Context, call *tool.Call) (tool.Result, error) {
			return runDynamicTool(ctx, plugin, call, declaration.Namespace)
		}))
	}
	for _, spec := range specs {
		switch spec := spec.(type) {
		case *protocol.DynamicToolSpecFunction:
			addTool(model.Tool{Name: spec.Name, Description: spec.Description, Parameters: spec.InputSchema}, spec.DeferLoading)
		case *protocol.DynamicToolSpecNamespace:
			for _, member := range spec.Tools {
				if function, ok := member.(*protocol.DynamicToolNamespaceToolFunction); ok {
					addTool(model.Tool{
						Namespace: spec.Name, NamespaceDescription: spec.Description,
						Name: function.Name, Description: function.Description, Parameters: function.InputSchema,
					}, function.DeferLoading)
				}
			}
		}
	}
	return tools
}

func runDynamicTool(ctx context.Context, plugin *sdk.Plugin, call *tool.Call, namespace string) (tool.Result, error) {
	item, err := startItem(call, namespace)
	if err != nil {
		return nil, err
	}
	threadID := call.Snapshot.ThreadID
	response, err := sdk.Ask(ctx, plugin, sdk.ToTopic(threadID).Unannounced(), protocol.ItemToolCall, protocol.DynamicToolCallParams{
		ThreadID: threadID, TurnID: call.Snapshot.TurnID, CallID: call.ID,
		Namespace: protocol.NullIfZero(namespace), Tool: call.Name(), Arguments: call.Arguments,
		SupportedResultFormat: new(protocol.DynamicToolResultFormatStructuredContent),
	})
	if err != nil {
		response = protocol.DynamicToolCallResponse{ErrorMessage: new("dynamic tool request failed")}
	}
	content := extractContent(response)
	item.complete(content, response.Success)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if !response.Success {
		call.RecordFailure(string(protocol.MustMarshal(content)))
	}
	return convertContent(content), nil
}

// extractContent returns the content items of response or, if it has none, its error message or structured content as text.
func extractContent(response protocol.DynamicToolCallResponse) []contentItem {
	if len(response.ContentItems) > 0 {
		return response.ContentItems
	}
	text := protocol.Deref(response.ErrorMessage)
	if text == "" && !protocol.IsNull(response.StructuredContent) {
		text = string(response.StructuredContent)
	}
	if text == "" {
		return []contentItem{}
	}
	return newTextContent(text)
}

func convertContent(content []contentItem) (result tool.Result) {
	for _, part := range content {
		switch part := part.(type) {
		case *protocol.DynamicToolCallOutputContentItemInputText:
			result = append(result, history.NewTextPart(part.Text))
		case *protocol.DynamicToolCallOutputContentItemInputImage:
			result = append(result, media.NewToolImagePart(media.NewImagePartFromURL(part.ImageURL)))
		default:
			result = append(result, history.NewTextPart("[audio omitted]"))
		}
	}
	return result
}
