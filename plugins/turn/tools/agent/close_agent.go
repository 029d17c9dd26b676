package agent

import (
	"context"
	_ "embed" // for go:embed

	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
)

//go:embed close_agent.md
var closeAgentDefinition string

var closeAgent = tool.Builtin{Name: "close_agent", Definition: closeAgentDefinition, IsEnabled: (*turnconfig.Snapshot).CanSpawnAgents}

// NewCloseAgent returns the close_agent tool.
func (t *Tools) NewCloseAgent() tool.Tool { return closeAgent.Bind(t.runCloseAgent) }

func (t *Tools) runCloseAgent(ctx context.Context, call *tool.Call, args targetArgs) (tool.Result, error) {
	return t.runOnOpenAgent(ctx, call, &collabItem{Tool: protocol.CollabAgentToolCloseAgent}, args.Target, func() error {
		t.shutDownAgent(args.Target)
		return nil
	})
}
