package live

import (
	"spindle/plugins/thread/store"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// ToProtocolThread converts record to the protocol's type, without turns, and adds the state of a loaded thread. tx must
// belong to the durable store, unless the thread is in no section.
func (m *Manager) ToProtocolThread(tx *store.Tx, record *store.Thread) protocol.Thread {
	spawn := record.Spawn()
	threadInfo := protocol.Thread{
		ID:                 record.ID,
		SessionID:          record.SessionID,
		Preview:            record.Preview,
		Name:               record.Name,
		CreatedAt:          record.CreatedMs / 1000,
		UpdatedAt:          record.UpdatedMs / 1000,
		RecencyAt:          new(record.RecencyMs / 1000),
		Cwd:                record.Cwd,
		ModelProvider:      record.Provider,
		Model:              record.Model,
		ReasoningEffort:    record.Effort,
		Source:             record.Source,
		ThreadSource:       record.ThreadSource,
		Originator:         record.Originator,
		CliVersion:         record.CliVersion,
		ForkedFromID:       record.ForkedFromID,
		ParentThreadID:     record.ParentID,
		AttachedToThreadID: record.AttachedTo,
		AgentNickname:      spawn.AgentNickname,
		AgentRole:          spawn.AgentRole,
		ProjectID:          record.ProjectID,
		SectionEnteredAt:   record.SectionEnteredAt,
		HistoryMode:        record.HistoryMode,
		GitInfo:            record.Git,
		DaybreakEnabled:    record.Daybreak,
		Status:             &protocol.ThreadStatusNotLoaded{},
	}
	if record.SectionID != nil {
		if section, found := tx.FindSection(*record.SectionID); found {
			threadInfo.Section = &section
		}
	}
	if loaded := m.getSnapshot(record.ID); loaded != nil {
		threadInfo.Status, threadInfo.Environments, threadInfo.Ephemeral = loaded.status, loaded.environments, loaded.ephemeral
		threadInfo.CanAcceptDirectInput, threadInfo.DaybreakProgramPropagationEnrolled = new(true), new(false)
	}
	return threadInfo
}

// NewStartResponse returns the response to thread/start. The responses to thread/fork and thread/resume are derived from it.
func NewStartResponse(threadInfo protocol.Thread, settings *services.Settings) protocol.ThreadStartResponse {
	return protocol.ThreadStartResponse{
		Thread:                  threadInfo,
		Model:                   settings.Model,
		ModelProvider:           settings.ModelProvider,
		ServiceTier:             settings.ServiceTier,
		ReasoningEffort:         settings.Effort,
		Cwd:                     settings.Cwd,
		RuntimeWorkspaceRoots:   settings.WorkspaceRoots,
		InstructionSources:      settings.InstructionSources,
		ApprovalPolicy:          settings.ApprovalPolicy,
		ApprovalsReviewer:       settings.ApprovalsReviewer,
		Sandbox:                 settings.SandboxPolicy,
		ActivePermissionProfile: settings.ActivePermissionProfile,
		DisabledPluginIDs:       settings.DisabledPluginIDs,
		MultiAgentMode:          settings.MultiAgentMode,
	}
}
