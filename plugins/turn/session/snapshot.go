package session

import (
	"context"
	"slices"

	"spindle/plugins/turn/subagent"
	"spindle/sdk"
	"spindle/sdk/services"
)

func (h hostClient) BeginSnapshot(ctx context.Context, params services.BeginSnapshotParams) {
	_, err := sdk.Invoke(ctx, h.plugin, services.ExecBeginSnapshot, params)
	if err != nil && ctx.Err() == nil {
		h.plugin.Log().Warn("cannot take the first snapshot of a turn", "thread", params.ThreadID, "error", err)
	}
}

func (h hostClient) EndSnapshot(params services.EndSnapshotParams) {
	if _, err := sdk.Invoke(h.plugin.Context(), h.plugin, services.ExecEndSnapshot, params); err != nil {
		h.plugin.Log().Warn("cannot take the last snapshot of a turn", "thread", params.ThreadID, "error", err)
	}
}

func (s *session) listRunningSubAgents() []string {
	registry := s.manager.SubAgents
	return slices.DeleteFunc(registry.ListChildren(s.threadID), func(id string) bool {
		return !subagent.IsRunning(registry.GetState(s.threadID, id))
	})
}
