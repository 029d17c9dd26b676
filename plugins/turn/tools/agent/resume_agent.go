package agent

import (
	"context"
	_ "embed" // for go:embed
	"fmt"

	"spindle/plugins/turn/subagent"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

//go:embed resume_agent.md
var resumeAgentDefinition string

var resumeAgent = tool.Builtin{Name: "resume_agent", Definition: resumeAgentDefinition, IsEnabled: (*turnconfig.Snapshot).CanSpawnAgents}

// NewResumeAgent returns the resume_agent tool.
func (t *Tools) NewResumeAgent() tool.Tool { return resumeAgent.Bind(t.runResumeAgent) }

func (t *Tools) runResumeAgent(ctx context.Context, call *tool.Call, args targetArgs) (tool.Result, error) {
	id, parentID := args.Target, call.Snapshot.ThreadID
	item := &collabItem{Tool: protocol.CollabAgentToolResumeAgent, ReceiverThreadIDs: []string{id}}
	return t.runWithItem(ctx, call, item, func() (any, error) {
		if state := t.getState(call, id); subagent.IsOpen(state) {
			return state, nil
		}
		stored, err := sdk.Invoke(ctx, t.plugin, protocol.ThreadRead, protocol.ThreadReadParams{ThreadID: id})
		if err != nil || protocol.Deref(stored.Thread.ParentThreadID) != parentID {
			return nil, fmt.Errorf("this thread has no agent with the id %s", id)
		}
		releaseSlot, err := t.reserveSlot(call)
		if err != nil {
			return nil, err
		}
		defer releaseSlot()
		if err := t.loadAgent(ctx, call, id); err != nil {
			return nil, err
		}
		t.registry.AddChild(parentID, id, protocol.CollabAgentStatusCompleted)
		return t.getState(call, id), nil
	})
}
