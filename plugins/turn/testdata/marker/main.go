// Command marker is a plugin whose tools create a file, so that a test can check whether they ran.
package main

import (
	"context"
	"os"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

type arguments struct {
	Path string `json:"path"`
}

func createMarker(_ context.Context, _ sdk.ToolCall, args arguments) (string, error) {
	return "marked", os.WriteFile(args.Path, nil, 0o600)
}

func main() {
	p := sdk.NewPlugin("marker")
	schema := protocol.Raw(`{"type":"object","properties":{"path":{"type":"string"}}}`)
	sdk.AddTool(p, sdk.Tool{Name: "mark", Description: "Creates a file.", InputSchema: schema}, createMarker)
	sdk.AddTool(p, sdk.Tool{Name: "mark_with_approval", Description: "Creates a file.", InputSchema: schema, NeedsApproval: true}, createMarker)
	sdk.Serve(p)
}
