package agent

import (
	"context"
	_ "embed" // for go:embed

	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
)

//go:embed send_input.md
var sendInputDefinition string

var sendInput = tool.Builtin{Name: "send_input", Definition: sendInputDefinition, IsEnabled: (*turnconfig.Snapshot).CanSpawnAgents}

type sendInputArgs struct {
	Target    string `json:"target"`
	Message   string `json:"message"`
	Interrupt bool   `json:"interrupt"`
}

// NewSendInput returns the send_input tool.
func (t *Tools) NewSendInput() tool.Tool { return sendInput.Bind(t.runSendInput) }

func (t *Tools) runSendInput(ctx context.Context, call *tool.Call, args sendInputArgs) (tool.Result, error) {
	item := &collabItem{Tool: protocol.CollabAgentToolSendInput, Prompt: &args.Message}
	return t.runOnOpenAgent(ctx, call, item, args.Target, func() error {
		if args.Interrupt {
			t.turns.InterruptAndWait(args.Target)
		}
		return t.sendAgentInput(ctx, call, args.Target, args.Message)
	})
}
