package loop

import (
	"cmp"
	"context"
	"errors"

	"spindle/internal/panics"
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/prompt"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
)

// conversation is an exchange with a model: the thread's main one, or a temporary one for a review or a summary.
type conversation struct {
	runner       *Runner
	history      *cachedHistory
	isMain       bool // its history, messages and usage are stored in the thread
	instructions string
	modelName    string                                     // "" for the model in the turn's settings
	subAgentKind string                                     // for the provider's records
	addTools     func(*tool.Registry, *turnconfig.Snapshot) // nil if it has no tools
	socket       *model.Socket                              // nil if it uses only POST
	summarized   *conversation                              // the conversation whose tools a summary request declares, or nil

	lastMessage     string
	hasMessage      bool // the model has written text in this turn
	correctionCount int  // the number of consecutive unusable responses
}

func (r *Runner) newMainConversation() *conversation {
	snapshot := r.Config.Load()
	main := &conversation{
		runner: r, history: &r.Thread.history, socket: &r.Thread.socket, isMain: true,
		instructions: prompt.GetInstructions(&snapshot.Thread.Settings), addTools: r.Toolset.AddAgentTools,
	}
	if snapshot.IsSubAgent() {
		main.subAgentKind = "collab_spawn"
	}
	return main
}

func (c *conversation) getModelName(snapshot *turnconfig.Snapshot) string {
	return cmp.Or(c.modelName, snapshot.Settings.Model)
}

func (c *conversation) appendHistory(items ...protocol.Raw) {
	if c.isMain {
		c.runner.appendThreadHistory(items...)
	} else {
		c.history.log.Append(items...)
	}
}

// appendContextUpdates appends each context section whose text differs from the last one sent.
func (c *conversation) appendContextUpdates() { c.appendHistory(c.diffSections()...) }

func (c *conversation) diffSections() []protocol.Raw {
	sections := prompt.BuildSections(c.runner.Config.Load(), c.isMain)
	if c.isMain {
		sections = append(sections, c.runner.Thread.workspace.BuildSections(c.runner.Config.Load())...)
		sections = append(sections, c.runner.Toolset.GetContextSections()...)
	}
	return c.history.log.DiffSections(sections)
}

// runStep requests one response and runs its tool calls.
func (c *conversation) runStep(ctx context.Context) (needsFollowUp bool, err error) {
	result, err := c.requestResponse(ctx)
	overflow, isOverflow := asContextOverflow(err)
	// Instructions and tools may exceed a limit of tokens per minute by themselves. A compaction would then only lose history.
	fitsAfterCompaction := overflow != nil && overflow.ExcessTokens > 0 && overflow.ExcessTokens < c.estimateCompactableTokens()
	if (isOverflow || fitsAfterCompaction) && c.isCompactable() {
		result, err = c.compactAndRetry(ctx, overflow)
	}
	if err == nil {
		err = c.runner.Dispatcher.CheckFailureLoop()
	}
	return c.recoverFromResponse(result, err)
}

// compactAndRetry handles a request that exceeded the context window. It records the rejected size, so that later compactions precede it.
func (c *conversation) compactAndRetry(ctx context.Context, overflow *model.Error) (response, error) {
	rejectedTokens := c.history.log.TokenCount
	// The real limit is below the configured one.
	tokenBudget := min(c.getTokenLimit(), history.EstimateTokens(c.history.log.Items()...))
	if overflow.ExcessTokens > 0 {
		tokenBudget = min(tokenBudget, c.estimateCompactableTokens()-overflow.ExcessTokens)
	}
	c.runner.Events.EmitWarning("The provider rejected the request as too large, so the history is compacted.")
	err := c.compactHistory(ctx, compaction{source: "auto", tokenBudget: tokenBudget, isAfterOverflow: true})
	if err != nil {
		failure := overflow.TurnError // retains the codexErrorInfo, which clients act on
		failure.Message += "; compacting the history failed too: " + err.Error()
		return response{}, &model.Error{TurnError: failure}
	}
	result, err := c.requestResponse(ctx)
	// A limit near the size of a compacted history would cause a compaction at every step.
	isUsableLimit := !overflow.IsRequestTooLarge && rejectedTokens < c.getContextWindow() && rejectedTokens > 2*c.history.log.TokenCount
	if err == nil && isUsableLimit {
		c.appendHistory(model.NewContextLimit(c.runner.access, c.runner.accessModel, rejectedTokens))
	}
	return result, err
}

func asContextOverflow(err error) (*model.Error, bool) {
	failure, ok := errors.AsType[*model.Error](err)
	return failure, ok && failure.CodexErrorInfo == protocol.CodexErrorInfoContextWindowExceeded
}

// requestResponse streams one response and waits for its tool calls. The result
// needs a follow-up if the response made a call, or if steering input cancelled it.
func (c *conversation) requestResponse(ctx context.Context) (response, error) {
	runner := c.runner
	if err := runner.checkLimits(ctx, c.getModelName(runner.Config.Load())); err != nil {
		return response{}, err
	}
	handler := c.newResponseHandler(ctx)
	estimatedTokens := c.history.log.TokenCount
	streamCtx := ctx
	if c.isMain && handler.snapshot.Config.Features["instant_interrupt"] {
		steerCtx, cancel := runner.Inbox.withSteerCancel(ctx)
		defer cancel()
		streamCtx = steerCtx
	}
	go runner.Events.Flush() // overlaps the append with the model's latency
	streamCtx, endSpan := runner.Services.Span(streamCtx, "model request", "gen_ai.request.model", c.getModelName(handler.snapshot))
	result, err := panics.CatchValue(func() (model.Result, error) { return runner.Model.Stream(streamCtx, handler) })
	endSpan(err)
	isCancelled := err != nil && streamCtx.Err() != nil
	handler.closeOpenItems(isCancelled)
	runner.warnIfInputTruncated(result.Usage, estimatedTokens)
	if err == nil || isCancelled || result.Usage != nil { // a provider does not bill a request that it rejects
		runner.recordCharge(c.getModelName(handler.snapshot), result.Usage, estimatedTokens)
	}
	if result.Usage != nil {
		c.history.log.TokenCount = cmp.Or(result.ContextTokens, result.Usage.TotalTokens)
	}
	result.NeedsFollowUp = result.NeedsFollowUp || !handler.calls.IsEmpty()
	if !handler.calls.IsEmpty() {
		runner.Thread.workspace.InvalidateStatus()
	}
	handler.calls.CollectOutputs(c.appendHistory)
	if c.isMain && (err == nil || isCancelled || result.Usage != nil) {
		runner.emitUsage(result.Usage)
	}
	if c.isMain && result.ContextTokens != 0 { // clients, and the thread after a restart, take the last usage as the context size
		runner.emitContextSize(result.ContextTokens)
	}
	if isCancelled || ctx.Err() != nil {
		return response{NeedsFollowUp: true}, ctx.Err()
	}
	return response{
		Result: result, message: handler.message, tools: handler.registry.Declarations(), hasDiscardedCall: handler.hasDiscardedCall,
	}, err
}
