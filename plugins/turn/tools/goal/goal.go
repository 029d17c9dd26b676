// Package goal has the tools that manage a thread's goal: create_goal, get_goal and update_goal.
package goal

import (
	"context"

	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

func areGoalsEnabled(snapshot *turnconfig.Snapshot) bool {
	return snapshot.Config.Features["goals"] && !snapshot.Thread.Ephemeral && !snapshot.IsSubAgent()
}

func fetchGoal(ctx context.Context, plugin *sdk.Plugin, call *tool.Call) (protocol.ThreadGoalGetResponse, error) {
	call.Events.Flush() // so that the token count includes the enqueued usage
	return sdk.Invoke(ctx, plugin, protocol.ThreadGoalGet, protocol.ThreadGoalGetParams{ThreadID: call.Snapshot.ThreadID})
}

func setGoal(ctx context.Context, plugin *sdk.Plugin, call *tool.Call, params protocol.ThreadGoalSetParams) (tool.Result, error) {
	call.Events.Flush() // so that the enqueued usage counts against the previous state
	params.ThreadID = call.Snapshot.ThreadID
	params.Origin = new(protocol.ThreadGoalMutationOriginAutomatic)
	response, err := sdk.Invoke(ctx, plugin, protocol.ThreadGoalSet, params)
	return tool.NewJSONResult(response), err
}
