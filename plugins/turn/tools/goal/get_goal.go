package goal

import (
	"context"
	_ "embed" // for go:embed

	"spindle/plugins/turn/tool"
	"spindle/sdk"
)

//go:embed get_goal.md
var getGoalDefinition string

var getGoal = tool.Builtin{Name: "get_goal", Definition: getGoalDefinition, IsEnabled: areGoalsEnabled}

// NewGetGoal returns the get_goal tool.
func NewGetGoal(plugin *sdk.Plugin) tool.Tool {
	return getGoal.Bind(func(ctx context.Context, call *tool.Call, _ struct{}) (tool.Result, error) {
		response, err := fetchGoal(ctx, plugin, call)
		return tool.NewJSONResult(response), err
	})
}
