package thread

import (
	"cmp"
	"context"
	"path/filepath"

	"spindle/plugins/thread/catalog"
	"spindle/plugins/thread/live"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func (s *service) startThread(
	ctx context.Context, call *sdk.Call, params protocol.ThreadStartParams, reply *sdk.Reply[protocol.ThreadStartResponse],
) error {
	ephemeral := protocol.Deref(params.Ephemeral)
	if err := request.CheckDynamicTools(params.DynamicTools); err != nil {
		return err
	}
	if ephemeral && params.DaybreakEnabled != nil {
		return request.NewInvalidRequestError("daybreakEnabled is not supported for ephemeral threads")
	}
	if params.ProjectID != nil {
		err := s.durable.Read(ctx, func(tx *store.Tx) error {
			return catalog.CheckProject(tx, *params.ProjectID, protocol.CodeInvalidRequest)
		})
		if err != nil {
			return err
		}
	}
	change := services.SettingsChange{
		Model:                 params.Model,
		ModelProvider:         params.ModelProvider,
		ServiceTier:           params.ServiceTier,
		Cwd:                   params.Cwd,
		WorkspaceRoots:        params.RuntimeWorkspaceRoots,
		ApprovalPolicy:        params.ApprovalPolicy,
		ApprovalsReviewer:     params.ApprovalsReviewer,
		SandboxMode:           params.Sandbox,
		Permissions:           params.Permissions,
		BaseInstructions:      params.BaseInstructions,
		DeveloperInstructions: params.DeveloperInstructions,
		Personality:           params.Personality,
		Environments:          params.Environments,
		DynamicTools:          params.DynamicTools,
	}
	resolved, err := sdk.Invoke(ctx, s.plugin, services.ConfigSettle, services.SettleParams{Overrides: params.Config, Change: change})
	if err != nil {
		return err
	}
	live.WarnUnsupported(&resolved, "experimentalRawEvents", params.ExperimentalRawEvents)
	resolved.Settings.SkillRoots = listLocalRoots(params.SelectedCapabilityRoots)
	hasOtherRoots := len(resolved.Settings.SkillRoots) < len(params.SelectedCapabilityRoots)
	live.WarnUnsupported(&resolved, "selectedCapabilityRoots", hasOtherRoots)
	live.WarnUnsupported(&resolved, "useSearchMcp", protocol.Deref(params.UseSearchMcp))
	create := s.threads.NewCreateParams(call, resolved, ephemeral)
	create.Record.HistoryMode = cmp.Or(protocol.Deref(params.HistoryMode), create.Record.HistoryMode)
	create.Record.ThreadSource, create.Record.ProjectID = params.ThreadSource, params.ProjectID
	create.Record.Daybreak = params.DaybreakEnabled
	return s.threads.Create(create, func(t *live.Thread, threadInfo protocol.Thread) error {
		call.SubscribeOnReply(t.ID)
		reply.Send(live.NewStartResponse(threadInfo, t.Settings))
		sdk.Notify(s.plugin, sdk.ToAll, protocol.ThreadStartedEvent, protocol.ThreadStartedNotification{Thread: threadInfo})
		s.threads.FinishLoad(t, &resolved)
		return nil
	})
}

func (s *service) spawnThread(ctx context.Context, call *sdk.Call, params services.SpawnParams) (child protocol.Thread, err error) {
	parent, err := s.threads.LoadState(ctx, call, services.LoadParams{ThreadID: params.ParentID, NoHistory: true})
	if err != nil {
		return child, err
	}
	resolved, err := sdk.Invoke(ctx, s.plugin, services.ConfigSettle, services.SettleParams{
		Current: &parent.Settings, Change: params.Change, Overrides: parent.Overrides,
	})
	if err != nil {
		return child, err
	}
	resolved.Warnings = nil // already sent for the parent
	create := s.threads.NewCreateParams(call, resolved, parent.Ephemeral)
	create.Record.ParentID, create.Record.SessionID = &params.ParentID, parent.SessionID
	create.Record.Originator = protocol.NullIfZero(parent.Originator)
	spawn := protocol.SubAgentSourceThreadSpawnValue{
		ParentThreadID: params.ParentID, Depth: int64(parent.Depth + 1), AgentNickname: protocol.NullIfZero(params.Nickname),
	}
	create.Record.Source = &protocol.SessionSourceSubAgent{SubAgent: &protocol.SubAgentSourceThreadSpawn{ThreadSpawn: spawn}}
	create.Initialize = func(mut *live.Mutation) error {
		mut.AddHistory(params.History)
		return nil
	}
	err = s.threads.Create(create, func(t *live.Thread, threadInfo protocol.Thread) error {
		child = threadInfo
		s.plugin.ForwardTopic(t.ID, params.ParentID)
		s.threads.NotifyStatus(t.ID, threadInfo.Status)
		s.threads.FinishLoad(t, &resolved)
		return nil
	})
	return child, err
}

// listLocalRoots returns the absolute paths of the roots that are on this machine.
func listLocalRoots(roots []protocol.SelectedCapabilityRoot) (paths []string) {
	for _, root := range roots {
		location, ok := root.Location.(*protocol.CapabilityRootLocationEnvironment)
		if ok && location.EnvironmentID == services.LocalEnvironmentID && filepath.IsAbs(location.Path) {
			paths = append(paths, location.Path)
		}
	}
	return paths
}
