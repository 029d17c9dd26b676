package goal

import (
	"context"
	_ "embed" // for go:embed
	"errors"

	"spindle/plugins/turn/tool"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

//go:embed create_goal.md
var createGoalDefinition string

var createGoal = tool.Builtin{Name: "create_goal", Definition: createGoalDefinition, IsEnabled: areGoalsEnabled}

type createGoalArgs struct {
	Objective   string `json:"objective"`
	TokenBudget *int64 `json:"token_budget"`
}

// NewCreateGoal returns the create_goal tool. Its checks prevent the model from escaping a token budget by replacing the goal.
func NewCreateGoal(plugin *sdk.Plugin) tool.Tool {
	return createGoal.Bind(func(ctx context.Context, call *tool.Call, args createGoalArgs) (tool.Result, error) {
		if call.Snapshot.IsGoalTurn {
			return nil, errors.New("only the user can ask for a new goal")
		}
		current, err := fetchGoal(ctx, plugin, call)
		if err != nil {
			return nil, err
		}
		if current.Goal != nil && current.Goal.Status != protocol.ThreadGoalStatusComplete {
			return nil, errors.New("this thread has an unfinished goal; only the user can replace it")
		}
		if current.Goal != nil { // so that the new goal counts its tokens from zero
			params := protocol.ThreadGoalClearParams{ThreadID: call.Snapshot.ThreadID}
			if _, err := sdk.Invoke(ctx, plugin, protocol.ThreadGoalClear, params); err != nil {
				return nil, err
			}
		}
		return setGoal(ctx, plugin, call, protocol.ThreadGoalSetParams{
			Objective: &args.Objective, TokenBudget: protocol.Some(args.TokenBudget), Status: new(protocol.ThreadGoalStatusActive),
		})
	})
}
