// Package user has the tools with which the model addresses the user:
// update_plan, request_user_input and request_permissions.
package user

import (
	"context"
	_ "embed" // for go:embed

	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
)

//go:embed update_plan.md
var updatePlanDefinition string

var updatePlan = tool.Builtin{
	Name: "update_plan", Definition: updatePlanDefinition,
	IsEnabled: func(snapshot *turnconfig.Snapshot) bool { return snapshot.Config.IsToolEnabled("update_plan") },
}

type updatePlanArgs struct {
	Explanation *string                 `json:"explanation"`
	Plan        []protocol.TurnPlanStep `json:"plan"`
}

// NewUpdatePlan returns the update_plan tool.
func NewUpdatePlan() tool.Tool { return updatePlan.Bind(runUpdatePlan) }

func runUpdatePlan(_ context.Context, call *tool.Call, args updatePlanArgs) (tool.Result, error) {
	for i, step := range args.Plan {
		switch step.Status {
		case protocol.TurnPlanStepStatusPending, protocol.TurnPlanStepStatusCompleted:
		case "in_progress":
			args.Plan[i].Status = protocol.TurnPlanStepStatusInProgress
		default:
			return nil, tool.NewArgumentError("unknown status `%s`", step.Status)
		}
	}
	call.Events.EnqueueNotification(protocol.TurnPlanUpdatedEvent, protocol.TurnPlanUpdatedNotification{
		ThreadID: call.Snapshot.ThreadID, TurnID: call.Snapshot.TurnID, Explanation: args.Explanation, Plan: args.Plan,
	})
	return tool.NewTextResult("Plan updated"), nil
}
