package agent

import (
	"cmp"
	"context"
	_ "embed" // for go:embed

	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

//go:embed spawn_agent.md
var spawnAgentDefinition string

var spawnAgent = tool.Builtin{Name: "spawn_agent", Definition: spawnAgentDefinition, IsEnabled: (*turnconfig.Snapshot).CanSpawnAgents}

type spawnAgentArgs struct {
	Message     string  `json:"message"`
	ForkContext bool    `json:"fork_context"`
	Model       *string `json:"model"`
	Effort      *string `json:"reasoning_effort"`
}

type spawnAgentResult struct {
	AgentID  string `json:"agent_id"`
	Nickname string `json:"nickname"`
}

// NewSpawnAgent returns the spawn_agent tool.
func (t *Tools) NewSpawnAgent() tool.Tool { return spawnAgent.Bind(t.runSpawnAgent) }

func (t *Tools) runSpawnAgent(ctx context.Context, call *tool.Call, args spawnAgentArgs) (tool.Result, error) {
	if args.Message == "" {
		return nil, tool.NewArgumentError("`message` is empty")
	}
	snapshot := call.Snapshot
	args.Model = cmp.Or(args.Model, snapshot.Config.Agents.Model)
	args.Effort = cmp.Or(args.Effort, snapshot.Config.Agents.Effort)
	item := &collabItem{
		Tool: protocol.CollabAgentToolSpawnAgent, Prompt: &args.Message,
		Model: cmp.Or(args.Model, &snapshot.Settings.Model), ReasoningEffort: cmp.Or(args.Effort, snapshot.Settings.Effort),
	}
	return t.runWithItem(ctx, call, item, func() (any, error) {
		child, err := t.createChildThread(ctx, call, args)
		if err != nil {
			return nil, err
		}
		item.ReceiverThreadIDs = []string{child.AgentID}
		if err := t.sendAgentInput(ctx, call, child.AgentID, args.Message); err != nil {
			t.shutDownAgent(child.AgentID)
			return nil, err
		}
		item.AgentsStates = map[string]protocol.CollabAgentState{child.AgentID: {Status: protocol.CollabAgentStatusPendingInit}}
		return child, nil
	})
}

func (t *Tools) createChildThread(ctx context.Context, call *tool.Call, args spawnAgentArgs) (spawnAgentResult, error) {
	releaseSlot, err := t.reserveSlot(call)
	if err != nil {
		return spawnAgentResult{}, err
	}
	defer releaseSlot()
	params := services.SpawnParams{
		ParentID: call.Snapshot.ThreadID, Nickname: "agent-" + protocol.NewID()[32:],
		Change: services.SettingsChange{Model: args.Model, Effort: args.Effort},
	}
	if args.ForkContext {
		params.History = call.History
	}
	child, err := sdk.Invoke(ctx, t.plugin, services.ThreadSpawn, params)
	if err != nil {
		return spawnAgentResult{}, err
	}
	t.registry.AddChild(params.ParentID, child.ID, protocol.CollabAgentStatusPendingInit)
	return spawnAgentResult{AgentID: child.ID, Nickname: params.Nickname}, nil
}
