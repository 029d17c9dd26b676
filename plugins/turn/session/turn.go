package session

import (
	"context"
	"errors"

	"spindle/internal/panics"
	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/intercept"
	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/loop"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

var errInterrupted = errors.New("the turn was interrupted")

// turn is the lifecycle of one admitted turn. Its runner does the work.
type turn struct {
	session    *session
	id         string
	admitted   protocol.Turn
	ctx        context.Context
	cancel     context.CancelCauseFunc
	unregister func()
	endSpan    func(error)

	config       *turnconfig.Store
	events       *journal.Emitter
	interceptors *intercept.Chain
	approver     *approval.Approver
	inbox        loop.Inbox
	runner       *loop.Runner
	workspace    tool.WorkspaceRecorder

	// Guarded by the session's mutex.
	nonSteerableKind protocol.NonSteerableTurnKind // "" if the turn can be steered
	interruptReplies []func()
	userCommands     []chan struct{} // each is closed when a thread/shellCommand or a host review of this turn has finished

	done chan struct{}
	end  services.End // valid once done is closed
}

// start emits turn/started and runs work on the turn's goroutine. The caller holds the session's mutex.
func (t *turn) start(work func(context.Context) error) {
	t.events.Enqueue(services.Event{Begin: true})
	go t.runToEnd(work)
}

func (t *turn) runToEnd(work func(context.Context) error) {
	s := t.session
	err := t.runCatchingPanic(work)
	panics.Log(t.runInterruptHooks)
	err = t.drainAndLock(err)
	t.workspace.EndTurn(s.listRunningSubAgents) // before turn/completed, after which changes are the user's
	t.storeEnd(err)
	if isPanic(err) {
		s.journal.InvalidateHistory() // the cached history may have items that were never stored
	}
	t.endSpan(err)
	s.activeTurn, s.lastConfigLayers = nil, t.getConfigLayers()
	s.manager.unlockSession(s)

	if t.config.Load().IsSubAgent() {
		panics.Log(t.reportToParent)
	}
	t.cancel(nil)
	t.unregister()
	close(t.done)
}

// drainAndLock responds to input that arrived after the work ended with err, and waits for the user's
// commands. It returns the turn's error with the session's mutex held, so that no more input can arrive.
func (t *turn) drainAndLock(err error) error {
	for {
		t.session.mu.Lock()
		if err == nil && t.ctx.Err() == nil && !t.interceptors.IsStopRequested() && t.inbox.RequiresResponse() {
			t.session.mu.Unlock()
			err = t.runCatchingPanic(t.runner.RunLoop)
			continue
		}
		commands := t.userCommands
		if len(commands) == 0 {
			return err
		}
		t.userCommands = nil
		t.session.mu.Unlock()
		for _, done := range commands {
			<-done
		}
	}
}

// runCatchingPanic converts a panic in work to an error, and then cancels the turn's tool calls.
func (t *turn) runCatchingPanic(work func(context.Context) error) error {
	err := panics.Catch(func() error { return work(t.ctx) })
	if isPanic(err) {
		t.cancel(err)
	}
	return err
}

func isPanic(err error) bool {
	_, ok := errors.AsType[*panics.Error](err)
	return ok
}

func (t *turn) runInterruptHooks() {
	const event = protocol.HookEventNameInterrupt
	if errors.Is(context.Cause(t.ctx), errInterrupted) && t.interceptors.HasHooks(event) {
		t.session.runNotificationHooks(t.interceptors.AddTurnScope(services.HookParams{Event: event}))
	}
}

// storeEnd commits the end of the turn. If that fails, it reloads the thread
// and stores the turn as failed. The caller holds the session's mutex.
func (t *turn) storeEnd(err error) {
	s := t.session
	if t.ctx.Err() != nil {
		err = context.Cause(t.ctx)
	}
	t.end = newEnd(err)
	panics.Log(func() { t.runner.EmitClosingEvents(t.end.Status == protocol.TurnStatusInterrupted) })
	if t.interruptReplies != nil { // they follow the items' completions and precede turn/completed
		s.journal.Flush()
	}
	for _, reply := range t.interruptReplies {
		reply()
	}
	s.journal.SetFailureHandler(nil)
	err = t.events.Commit(services.Event{End: &t.end})
	if err == nil {
		return
	}
	t.end = newEnd(err)
	err = s.loadThread(s.manager.Plugin.Context())
	if err == nil {
		err = t.events.Commit(services.Event{End: &t.end})
		s.journal.InvalidateHistory() // the end may have moved held items into the stored history
	}
	if err != nil {
		s.manager.Plugin.Log().Error("cannot store the end of a turn", "thread", s.threadID, "error", err)
	}
}

// newEnd converts the error of a turn's work to its final status.
func newEnd(err error) services.End {
	if err == nil {
		return services.End{Status: protocol.TurnStatusCompleted}
	}
	if errors.Is(err, errInterrupted) {
		return services.End{Status: protocol.TurnStatusInterrupted}
	}
	failure := protocol.TurnError{Message: err.Error(), CodexErrorInfo: protocol.CodexErrorInfoOther}
	if modelErr, ok := errors.AsType[*model.Error](err); ok {
		failure = modelErr.TurnError
	}
	return services.End{Status: protocol.TurnStatusFailed, Error: &failure}
}

// reportToParent adds the result of a sub-agent's turn to the parent's history, and then wakes the calls that wait for it.
func (t *turn) reportToParent() {
	s := t.session
	state := protocol.CollabAgentState{Status: protocol.CollabAgentStatusInterrupted}
	if t.end.Error != nil {
		state = protocol.CollabAgentState{Status: protocol.CollabAgentStatusErrored, Message: &t.end.Error.Message}
	} else if t.end.Status == protocol.TurnStatusCompleted {
		finalMessage := protocol.NullIfZero(t.runner.FinalMessage())
		state = protocol.CollabAgentState{Status: protocol.CollabAgentStatusCompleted, Message: finalMessage}
	}
	if state.Status != protocol.CollabAgentStatusInterrupted {
		states := protocol.MustMarshal(map[string]protocol.CollabAgentState{s.threadID: state})
		parentID := t.config.Load().Thread.ParentID
		s.manager.injectUserMessage(parentID, "<subagent_notification>\n"+string(states)+"\n</subagent_notification>")
	}
	s.manager.SubAgents.RecordTurnEnd(s.threadID, t.id, state)
}

func (m *Manager) injectUserMessage(threadID, text string) {
	s := m.lockSession(threadID)
	defer m.unlockSession(s)
	if err := s.injectItems(m.Plugin.Context(), []protocol.Raw{history.NewTextMessage(history.RoleUser, text)}); err != nil {
		m.Plugin.Log().Debug("cannot add to a thread's history", "thread", threadID, "error", err)
	}
}
