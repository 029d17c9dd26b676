package user

import (
	"context"
	_ "embed" // for go:embed
	"errors"
	"fmt"

	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
)

//go:embed request_user_input.md
var requestUserInputDefinition string

// requestUserInput is declared in every mode, since a change of the tools would invalidate the prompt cache.
var requestUserInput = tool.Builtin{
	Name: "request_user_input", Definition: requestUserInputDefinition,
	IsEnabled: func(snapshot *turnconfig.Snapshot) bool {
		return snapshot.Config.IsToolEnabled("experimental_request_user_input")
	},
}

func isUnavailableInMode(snapshot *turnconfig.Snapshot) bool {
	return !snapshot.IsPlanMode() && !snapshot.Config.Features["default_mode_request_user_input"]
}

type requestUserInputArgs struct {
	Questions []protocol.ToolRequestUserInputQuestion `json:"questions"`
}

// NewRequestUserInput returns the request_user_input tool.
func NewRequestUserInput() tool.Tool { return requestUserInput.Bind(runRequestUserInput) }

func runRequestUserInput(ctx context.Context, call *tool.Call, args requestUserInputArgs) (tool.Result, error) {
	if isUnavailableInMode(call.Snapshot) {
		return nil, errors.New("request_user_input is unavailable in Default mode; make a reasonable assumption, or ask in your message")
	}
	if len(args.Questions) == 0 {
		return nil, tool.NewArgumentError("`questions` is empty")
	}
	for i := range args.Questions {
		args.Questions[i].IsOther = true
	}
	response, err := call.User().RequestInput(ctx, protocol.ItemToolRequestUserInput, protocol.ToolRequestUserInputParams{
		ThreadID: call.Snapshot.ThreadID, TurnID: call.Snapshot.TurnID, ItemID: call.ID, Questions: args.Questions, IsBlocking: true,
	})
	if err != nil {
		return nil, fmt.Errorf("the user gave no answer: %w", err)
	}
	return tool.NewJSONResult(response), nil
}
