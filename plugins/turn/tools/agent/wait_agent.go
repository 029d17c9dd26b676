package agent

import (
	"context"
	_ "embed" // for go:embed
	"time"

	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
)

//go:embed wait_agent.md
var waitAgentDefinition string

var waitAgent = tool.Builtin{
	Name: "wait_agent", Definition: waitAgentDefinition, IsEnabled: (*turnconfig.Snapshot).CanSpawnAgents, WaitsForOtherCalls: true,
}

type waitAgentArgs struct {
	Targets   []string `json:"targets"`
	TimeoutMs *float64 `json:"timeout_ms"`
}

type waitAgentResult struct {
	Status   map[string]protocol.CollabAgentState `json:"status"`
	TimedOut bool                                 `json:"timed_out"`
}

// NewWaitAgent returns the wait_agent tool.
func (t *Tools) NewWaitAgent() tool.Tool { return waitAgent.Bind(t.runWaitAgent) }

func (t *Tools) runWaitAgent(ctx context.Context, call *tool.Call, args waitAgentArgs) (tool.Result, error) {
	if len(args.Targets) == 0 {
		return nil, tool.NewArgumentError("`targets` is empty")
	}
	item := &collabItem{Tool: protocol.CollabAgentToolWait, ReceiverThreadIDs: args.Targets}
	return t.runWithItem(ctx, call, item, func() (any, error) {
		waitCtx, cancel := context.WithTimeout(ctx, tool.ClampTimeout(args.TimeoutMs, 30*time.Second, time.Second, time.Hour))
		defer cancel()
		item.AgentsStates = t.registry.WaitForIdle(waitCtx, call.Snapshot.ThreadID, args.Targets)
		return waitAgentResult{Status: item.AgentsStates, TimedOut: len(item.AgentsStates) == 0}, ctx.Err()
	})
}
