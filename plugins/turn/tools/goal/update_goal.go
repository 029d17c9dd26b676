package goal

import (
	"context"
	_ "embed" // for go:embed

	"spindle/plugins/turn/tool"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

//go:embed update_goal.md
var updateGoalDefinition string

var updateGoal = tool.Builtin{Name: "update_goal", Definition: updateGoalDefinition, IsEnabled: areGoalsEnabled}

type updateGoalArgs struct {
	Status protocol.ThreadGoalStatus `json:"status"`
}

// NewUpdateGoal returns the update_goal tool.
func NewUpdateGoal(plugin *sdk.Plugin) tool.Tool {
	return updateGoal.Bind(func(ctx context.Context, call *tool.Call, args updateGoalArgs) (tool.Result, error) {
		switch args.Status {
		case protocol.ThreadGoalStatusComplete, protocol.ThreadGoalStatusBlocked, protocol.ThreadGoalStatusPaused:
			return setGoal(ctx, plugin, call, protocol.ThreadGoalSetParams{Status: &args.Status})
		}
		return nil, tool.NewArgumentError("unknown status `%s`", args.Status)
	})
}
