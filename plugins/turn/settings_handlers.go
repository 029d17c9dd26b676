package turn

import (
	"context"

	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func (h handlers) updateThreadSettings(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadSettingsUpdateParams, reply *sdk.Reply[protocol.ThreadSettingsUpdateResponse],
) error {
	change := services.SettingsChange{
		Model: params.Model, Cwd: params.Cwd, ApprovalPolicy: params.ApprovalPolicy, ApprovalsReviewer: params.ApprovalsReviewer,
		SandboxPolicy: params.SandboxPolicy, Permissions: params.Permissions, Effort: params.Effort, Summary: params.Summary,
		ServiceTier: params.ServiceTier, Personality: params.Personality, CollaborationMode: params.CollaborationMode,
		MultiAgentMode: params.MultiAgentMode, Environments: params.Environments, DisabledPluginIDs: params.DisabledPluginIDs,
	}
	return h.manager.UpdateThreadSettings(ctx, params.ThreadID, change, func() { reply.Send(protocol.ThreadSettingsUpdateResponse{}) })
}

// rawTurnSettingsUpdate is turn/settings/update with undecoded params, so that unknown fields can be
// rejected. Otherwise a client could assume that it has narrowed a running turn's sandbox.
var rawTurnSettingsUpdate = protocol.Method[protocol.Raw, protocol.TurnSettingsUpdateResponse](protocol.TurnSettingsUpdate)

func decodeTurnSettings(raw protocol.Raw) (params protocol.TurnSettingsUpdateParams, err error) {
	if err := protocol.Decode(raw, &params); err != nil {
		return params, err
	}
	knownFields := protocol.MustMarshal(protocol.TurnSettingsUpdateParams{ServiceTier: protocol.Some[string](nil)})
	_ = protocol.Members(raw, func(name []byte, _ protocol.Raw) bool { // Decode has validated raw
		if protocol.Member(knownFields, string(name)) == nil {
			err = protocol.InvalidRequest(protocol.KindInvalidParams, "Invalid request: unknown field `%s`", name)
		}
		return err == nil
	})
	return params, err
}

func (h handlers) updateTurnSettings(ctx context.Context, _ *sdk.Call, raw protocol.Raw) (protocol.TurnSettingsUpdateResponse, error) {
	params, err := decodeTurnSettings(raw)
	if err != nil {
		return protocol.TurnSettingsUpdateResponse{}, err
	}
	isActive, err := h.manager.UpdateTurnSettings(ctx, params.ThreadID, params.TurnID, services.SettingsChange{
		Model: params.Model, Effort: params.Effort, Summary: params.Summary, ServiceTier: params.ServiceTier,
		ApprovalsReviewer: params.ApprovalsReviewer, Environments: params.Environments,
	})
	if !isActive {
		return protocol.TurnSettingsUpdateResponse{Status: protocol.TurnSettingsUpdateStatusTargetUnavailable}, err
	}
	return protocol.TurnSettingsUpdateResponse{Status: protocol.TurnSettingsUpdateStatusApplied}, err
}

func (h handlers) attachEnvironment(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadEnvironmentAttachParams,
) (protocol.ThreadEnvironmentAttachResponse, error) {
	return protocol.ThreadEnvironmentAttachResponse{}, h.manager.AttachEnvironment(ctx, params)
}

func listCollaborationModes(
	context.Context, *sdk.Call, protocol.CollaborationModeListParams,
) (protocol.CollaborationModeListResponse, error) {
	return protocol.CollaborationModeListResponse{Data: []protocol.CollaborationModeMask{
		{Name: "Plan", Mode: new(protocol.ModeKindPlan), ReasoningEffort: new("medium")},
		{Name: "Default", Mode: new(protocol.ModeKindDefault)},
	}}, nil
}
