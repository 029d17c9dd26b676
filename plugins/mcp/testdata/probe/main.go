// Command probe is a plugin that exposes to tests the tools that a turn receives.
package main

import (
	"context"

	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func main() {
	p := sdk.NewPlugin("probe")
	sdk.Handle(p, protocol.Method[services.McpThread, []services.McpTool]{Name: "probe/tools"},
		func(ctx context.Context, _ *sdk.Call, scope services.McpThread) ([]services.McpTool, error) {
			return sdk.Invoke(ctx, p, services.McpTools, scope)
		})
	sdk.Serve(p)
}
