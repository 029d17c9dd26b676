// Package intercept runs the user's hooks at the points of a turn where they can observe, block or rewrite an action.
package intercept

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// HookRunner runs the hooks of an event. The extension plugin serves it.
type HookRunner interface {
	RunHooks(ctx context.Context, params services.HookParams) (services.HookOutcome, error)
}

// Chain runs the hooks of one turn. An event without hooks makes no RPC. It is safe for concurrent use.
type Chain struct {
	runner          HookRunner
	config          *turnconfig.Store
	events          *journal.Emitter
	isStopRequested atomic.Bool
}

// NewChain returns the chain of a turn. It has no hooks until config holds the extensions.
func NewChain(runner HookRunner, config *turnconfig.Store, events *journal.Emitter) *Chain {
	return &Chain{runner: runner, config: config, events: events}
}

// HasHooks reports whether event has any hook.
func (c *Chain) HasHooks(event protocol.HookEventName) bool {
	return slices.Contains(c.config.Load().Extensions.HookEvents, event)
}

// IsStopRequested reports whether a hook has requested the end of the turn.
func (c *Chain) IsStopRequested() bool { return c.isStopRequested.Load() }

// RunHooks runs the hooks of params.Event.
func (c *Chain) RunHooks(ctx context.Context, params services.HookParams) (services.HookOutcome, error) {
	if !c.HasHooks(params.Event) {
		return services.HookOutcome{}, nil
	}
	c.events.Flush() // hook/started must follow the events that led to it
	outcome, err := c.runner.RunHooks(ctx, c.AddTurnScope(params))
	if err != nil {
		return outcome, fmt.Errorf("cannot run the %s hooks: %w", params.Event, err)
	}
	if outcome.Stop {
		c.isStopRequested.Store(true)
	}
	return outcome, nil
}

// AddTurnScope returns params with the fields that describe the turn filled in.
func (c *Chain) AddTurnScope(params services.HookParams) services.HookParams {
	snapshot := c.config.Load()
	params.ExtensionScope = snapshot.ExtensionScope()
	params.ThreadID = snapshot.ThreadID
	params.TurnID = snapshot.TurnID
	params.Model = snapshot.Settings.Model
	params.ApprovalPolicy = snapshot.Settings.ApprovalPolicy
	return params
}

// NewContextItems returns the additional context of outcome as history items.
func NewContextItems(outcome services.HookOutcome) (items []protocol.Raw) {
	for _, text := range outcome.Context {
		items = append(items, history.NewTextMessage(history.RoleDeveloper, text))
	}
	return items
}
