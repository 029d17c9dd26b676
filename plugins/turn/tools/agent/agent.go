// Package agent has the tools that manage sub-agents: spawn_agent, send_input, wait_agent, close_agent and resume_agent.
package agent

import (
	"context"
	"fmt"

	"spindle/plugins/turn/subagent"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Tools implements the sub-agent tools. It has no per-thread state.
type Tools struct {
	plugin   *sdk.Plugin
	registry *subagent.Registry
	turns    subagent.TurnController
}

// NewTools returns the sub-agent tools.
func NewTools(plugin *sdk.Plugin, registry *subagent.Registry, turns subagent.TurnController) *Tools {
	return &Tools{plugin: plugin, registry: registry, turns: turns}
}

type collabItem = protocol.ThreadItemCollabAgentToolCall

type targetArgs struct {
	Target string `json:"target"`
}

// runWithItem starts item, calls action, which may fill the item in, and completes it. The action's value is the result.
func (t *Tools) runWithItem(ctx context.Context, call *tool.Call, item *collabItem, action func() (any, error)) (tool.Result, error) {
	item.ID = call.ID
	item.SenderThreadID = call.Snapshot.ThreadID
	item.Status = protocol.CollabAgentToolCallStatusInProgress
	if err := call.Events.StartItem(new(*item)); err != nil {
		return nil, err
	}
	result, err := action()
	if item.AgentsStates == nil {
		item.AgentsStates = map[string]protocol.CollabAgentState{}
		for _, id := range item.ReceiverThreadIDs {
			item.AgentsStates[id] = t.getState(call, id)
		}
	}
	switch {
	case err == nil:
		item.Status = protocol.CollabAgentToolCallStatusCompleted
	case ctx.Err() != nil:
		item.Status = protocol.CollabAgentToolCallStatusInterrupted
	default:
		item.Status = protocol.CollabAgentToolCallStatusFailed
	}
	call.Events.CompleteItem(item)
	return tool.NewJSONResult(result), err
}

// runOnOpenAgent is runWithItem for an action on one open sub-agent. The result is the sub-agent's state afterwards.
func (t *Tools) runOnOpenAgent(
	ctx context.Context, call *tool.Call, item *collabItem, id string, action func() error,
) (tool.Result, error) {
	item.ReceiverThreadIDs = []string{id}
	return t.runWithItem(ctx, call, item, func() (any, error) {
		if !subagent.IsOpen(t.getState(call, id)) {
			return nil, fmt.Errorf("no open agent has the id %s; resume_agent opens a closed one", id)
		}
		err := action()
		return t.getState(call, id), err
	})
}

func (t *Tools) getState(call *tool.Call, id string) protocol.CollabAgentState {
	return t.registry.GetState(call.Snapshot.ThreadID, id)
}

func (t *Tools) reserveSlot(call *tool.Call) (release func(), err error) {
	return t.registry.ReserveSlot(call.Snapshot.ThreadID, call.Snapshot.Config.Agents.MaxThreads)
}

// sendAgentInput submits message to a sub-agent, with the current permissions of its parent.
func (t *Tools) sendAgentInput(ctx context.Context, call *tool.Call, id, message string) error {
	call.SnapshotWorkspace(ctx, turnconfig.Target{}) // the sub-agent writes in the same workspace
	inherited := turnconfig.NewPermissionsChange(call.Snapshot.Settings)
	params := protocol.TurnStartParams{
		ThreadID: id, Input: []protocol.UserInput{&protocol.UserInputText{Text: message}}, RootTurnID: call.Snapshot.RootTurnID,
		ApprovalPolicy: inherited.ApprovalPolicy, Permissions: inherited.Permissions, SandboxPolicy: inherited.SandboxPolicy,
	}
	err := t.turns.SubmitInput(ctx, params, func(protocol.Turn) {})
	if !protocol.HasKind(err, services.KindThreadNotFound) {
		return err
	}
	if err := t.loadAgent(ctx, call, id); err != nil { // an idle thread is unloaded after a while
		return err
	}
	return t.turns.SubmitInput(ctx, params, func(protocol.Turn) {})
}

// loadAgent resumes a sub-agent's thread and forwards its notifications to the parent's subscribers.
func (t *Tools) loadAgent(ctx context.Context, call *tool.Call, id string) error {
	_, err := sdk.Invoke(ctx, t.plugin, protocol.ThreadResume, protocol.ThreadResumeParams{ThreadID: id, ExcludeTurns: true})
	if err == nil {
		t.plugin.ForwardTopic(id, call.Snapshot.ThreadID)
	}
	return err
}

func (t *Tools) shutDownAgent(id string) {
	t.registry.MarkClosed(id)
	t.turns.InterruptAndWait(id)
	t.turns.CloseSession(id)
}
