package loop

import (
	"context"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/intercept"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// runSessionStartHooks runs the SessionStart hooks in the first turn after the
// thread was loaded. In every turn, it records the parameters of the SessionEnd hooks.
func (c *conversation) runSessionStartHooks(ctx context.Context) error {
	interceptors, cache := c.runner.Interceptors, c.runner.Thread
	isSubAgent := c.runner.Config.Load().IsSubAgent()
	cache.sessionEndHook = nil
	if !isSubAgent && interceptors.HasHooks(protocol.HookEventNameSessionEnd) {
		cache.sessionEndHook = new(interceptors.AddTurnScope(services.HookParams{Event: protocol.HookEventNameSessionEnd, Source: "other"}))
	}
	if cache.isSessionStarted {
		return nil
	}
	params := services.HookParams{Event: protocol.HookEventNameSessionStart, Source: "startup"}
	if isSubAgent {
		params.Event = protocol.HookEventNameSubagentStart
	} else if len(c.history.log.Items()) > 0 {
		params.Source = "resume"
	}
	outcome, err := interceptors.RunHooks(ctx, params)
	cache.isSessionStarted = err == nil
	c.appendHistory(intercept.NewContextItems(outcome)...)
	return err
}

// runStopHooks reports whether a Stop hook has blocked the end of the turn and
// given the model a further prompt. wasBlocked is the result of the previous call in this turn.
func (c *conversation) runStopHooks(ctx context.Context, wasBlocked bool) (isBlocked bool, err error) {
	params := services.HookParams{Event: protocol.HookEventNameStop, StopHookActive: wasBlocked, LastAssistantMessage: c.lastMessage}
	if c.runner.Config.Load().IsSubAgent() {
		params.Event = protocol.HookEventNameSubagentStop
	}
	outcome, err := c.runner.Interceptors.RunHooks(ctx, params)
	if err != nil || outcome.Stop || !outcome.Blocked {
		return false, err
	}
	fragments := []protocol.HookPromptFragment{{Text: outcome.Reason}}
	c.runner.Events.EmitCompletedItem(&protocol.ThreadItemHookPrompt{ID: protocol.NewID(), Fragments: fragments})
	c.appendHistory(history.NewTextMessage(history.RoleUser, "<hook_prompt>\n"+outcome.Reason+"\n</hook_prompt>"))
	return true, nil
}
