package session

import (
	"context"

	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/intercept"
	"spindle/plugins/turn/loop"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// admitTurn opens a turn in the store and makes it the active one. The caller must then call [turn.start].
func (s *session) admitTurn(ctx context.Context, params services.AdmitParams) (*turn, error) {
	if s.activeTurn != nil {
		return nil, protocol.InvalidRequest(kindTurnActive, "thread already has an active or pending turn")
	}
	manager := s.manager
	params.ThreadID = s.threadID
	params.TurnID = protocol.NewID()
	unregister := manager.registerTurn(params.TurnID)
	ctx = sdk.WithTrace(manager.Plugin.Context(), sdk.Trace(ctx)) // a cancelled admission would leave an open turn in the store

	var admission services.Admission
	state, err := s.syncHistory(func(known services.HistoryMark) (_ services.ThreadState, err error) {
		params.Known = known
		admission, err = sdk.Invoke(ctx, manager.Plugin, services.ThreadAdmit, params)
		return admission.State, err
	})
	if err != nil {
		unregister()
		return nil, err
	}

	t := &turn{session: s, id: params.TurnID, admitted: admission.Turn, unregister: unregister, done: make(chan struct{})}
	for _, unsent := range state.History.Unsent {
		t.inbox.Add(loop.Input{Prompt: unsent, IsStale: true})
	}
	if admission.Prompt != nil {
		t.inbox.Add(loop.Input{Prompt: admission.Prompt})
	}
	state.History = services.History{}
	t.config = turnconfig.NewStore(&turnconfig.Snapshot{
		ThreadID: s.threadID, TurnID: t.id, RootTurnID: admission.Turn.RootTurnID, Thread: &state, Settings: &state.Settings,
		ClientContext: s.hostState.getClientContext(), Metadata: model.Metadata{RootTurnID: protocol.Deref(admission.Turn.RootTurnID)},
	})
	ctx, t.endSpan = manager.Plugin.Span(ctx, "turn", "spindle.thread", s.threadID, "spindle.turn", t.id)
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	s.assembleTurn(t)
	s.journal.SetFailureHandler(t.cancel)
	s.activeTurn = t
	if state.ParentID != "" {
		manager.SubAgents.RecordTurnStart(s.threadID, t.id)
	}
	return t, nil
}

// assembleTurn creates the components of t and connects them.
func (s *session) assembleTurn(t *turn) {
	manager := s.manager
	if s.tools == nil {
		s.tools = manager.NewThreadTools(s.terminals)
	}
	t.events = s.journal.NewEmitter(t.id)
	t.interceptors = intercept.NewChain(manager.host, t.config, t.events)
	t.approver = approval.NewApprover(t.config, t.interceptors, s.grants, func() { t.cancel(errInterrupted) })
	t.workspace.Service = manager.host
	dispatcher := &tool.Dispatcher{
		Config: t.config, Events: t.events, Interceptors: t.interceptors, Approver: t.approver,
		User: approval.NewUser(manager.Plugin, t.events), Tracer: manager.Plugin, Workspace: &t.workspace,
		RestrictSubAgents: func(change *services.SettingsChange) { manager.restrictSubAgents(s.threadID, change) },
	}
	t.runner = loop.NewRunner(loop.Dependencies{
		Services: manager.host, Model: manager.Model, Toolset: s.tools.NewToolset(t.events), Dispatcher: dispatcher,
		Interceptors: t.interceptors, Config: t.config, Events: t.events, Inbox: &t.inbox, Thread: &s.cache,
		GetConfigVersion: manager.configVersion.Load,
	})
}
