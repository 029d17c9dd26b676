package mcp

import (
	"encoding/base64"
	"time"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/media"
	"spindle/plugins/turn/tool"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// runWithItem starts item, calls request, and completes the item with its result.
func runWithItem(call *tool.Call, item protocol.ThreadItemMcpToolCall, request func() (services.McpResult, error)) (tool.Result, error) {
	item.ID = call.ID
	item.Arguments = call.Arguments
	item.Status = protocol.McpToolCallStatusInProgress
	if err := call.Events.StartItem(new(item)); err != nil {
		return nil, err
	}
	defer call.Events.CompleteItem(&item)
	startedAt := time.Now()
	response, err := request()
	item.Status = protocol.McpToolCallStatusFailed
	item.DurationMs = new(time.Since(startedAt).Milliseconds())
	if err != nil {
		item.Error = &protocol.McpToolCallError{Message: err.Error()}
		return nil, err
	}
	item.Result = &response.Result
	if response.IsError {
		call.RecordFailure(string(protocol.MustMarshal(response.Result)))
		return append(tool.NewTextResult("The tool reported an error."), convertResult(response.Result)...), nil
	}
	item.Status = protocol.McpToolCallStatusCompleted
	return convertResult(response.Result), nil
}

// runWithResourceItem is runWithItem for a resource tool. The result is the JSON encoding of the value that fetch returns.
func runWithResourceItem(call *tool.Call, server string, fetch func() (any, error)) (tool.Result, error) {
	return runWithItem(call, protocol.ThreadItemMcpToolCall{Server: server, Tool: call.Name()}, func() (services.McpResult, error) {
		value, err := fetch()
		block := protocol.MustMarshal(history.Part{Type: "text", Text: string(protocol.MustMarshal(value))})
		return services.McpResult{Result: protocol.McpToolCallResult{Content: []protocol.Raw{block}}}, err
	})
}

func convertResult(result protocol.McpToolCallResult) (parts tool.Result) {
	for _, block := range result.Content {
		parts = append(parts, convertContentBlock(block))
	}
	if text := formatStructuredContent(result); text != "" {
		parts = append(parts, history.NewTextPart(text))
	}
	if len(parts) == 0 {
		return tool.NewTextResult("The tool returned nothing.")
	}
	return parts
}

func convertContentBlock(block protocol.Raw) history.Part {
	blockType := protocol.Text(protocol.Member(block, "type"))
	switch {
	case blockType == "text":
		return history.NewTextPart(protocol.Text(protocol.Member(block, "text")))
	case blockType == "image":
		data, _ := base64.StdEncoding.DecodeString(protocol.Text(protocol.Member(block, "data"))) // invalid data fails as an image below
		return media.NewToolImagePart(media.NewImagePart(data))
	case blockType == "audio" || protocol.Member(protocol.Member(block, "resource"), "blob") != nil:
		return history.NewTextPart("[binary content omitted]")
	}
	return history.NewTextPart(string(block))
}
