package loop

import (
	"context"
	"slices"

	"spindle/internal/panics"
	"spindle/plugins/turn/intercept"
	"spindle/plugins/turn/prompt"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// drainInput prepares the history for a request: it compacts it if necessary, and appends the context
// updates and the queued input. It returns false if hooks blocked all input that required a response.
func (r *Runner) drainInput(ctx context.Context, main *conversation) (hasAcceptedInput bool, err error) {
	if err := main.compactIfNeeded(ctx); err != nil {
		return false, err
	}
	inputs := r.Inbox.TakeAll()
	main.appendContextUpdates()
	hasBlockedInput := false
	for i, input := range inputs {
		isAccepted, err := panics.CatchValue(func() (bool, error) { return r.appendPrompt(ctx, input) })
		switch {
		case err == nil:
		case ctx.Err() != nil: // the prompt is not the cause
			r.Inbox.requeue(inputs[i:])
			return false, err
		default:
			r.Events.Enqueue(services.Event{SendPrompt: input.Prompt.ID}) // otherwise it would fail every later turn too
			if !input.IsStale {
				r.Inbox.requeue(inputs[i+1:])
				return false, err
			}
			r.Events.EmitWarning("A prompt of an earlier turn was not sent to the model: " + err.Error())
		}
		r.releaseItems(input)
		if input.requiresResponse() {
			hasAcceptedInput = hasAcceptedInput || isAccepted
			hasBlockedInput = hasBlockedInput || !isAccepted
			r.clearGoalTurn()
		}
	}
	return (hasAcceptedInput || !hasBlockedInput) && !r.Interceptors.IsStopRequested(), nil
}

// clearGoalTurn exempts the turn from the goal's token budget, since the user's input must get a response.
func (r *Runner) clearGoalTurn() {
	if r.Config.Load().IsGoalTurn {
		r.Config.Update(func(next *turnconfig.Snapshot) { next.IsGoalTurn = false })
	}
}

// appendPrompt appends the prompt of input, if it has one, to the history. It returns false if a hook blocks it.
func (r *Runner) appendPrompt(ctx context.Context, input Input) (isAccepted bool, err error) {
	if input.Prompt == nil {
		return true, nil
	}
	markAsSent := services.Event{SendPrompt: input.Prompt.ID}
	params := services.HookParams{Event: protocol.HookEventNameUserPromptSubmit, Prompt: services.GetMessageText(input.Prompt)}
	outcome, err := r.Interceptors.RunHooks(ctx, params)
	if err != nil {
		return false, err
	}
	if outcome.Blocked || outcome.Stop {
		r.Events.Enqueue(markAsSent)
		return false, nil
	}
	if slices.ContainsFunc(input.Prompt.Content, isLocalImage) {
		// Decoding can exhaust memory, which no recover catches. A prompt that is
		// marked as sent beforehand cannot crash the next process as well.
		if err := r.Events.Commit(markAsSent); err != nil {
			return false, err
		}
	}
	items := prompt.ConvertUserMessage(r.Config.Load(), input.Prompt, r.Events.EmitWarning)
	items = append(items, intercept.NewContextItems(outcome)...)
	if input.IsStale {
		items = append(items, prompt.NewAbortedMessage())
	}
	r.Thread.history.log.Append(items...)
	r.Events.Enqueue(markAsSent, services.Event{History: items}) // in one append, so that a crash cannot separate them
	return true, nil
}

func isLocalImage(input protocol.UserInput) bool {
	_, ok := input.(*protocol.UserInputLocalImage)
	return ok
}

// releaseItems moves the held items of input into the history.
func (r *Runner) releaseItems(input Input) {
	if input.ToolOutput != nil {
		r.Events.EmitCompletedItem(input.ToolOutput)
	}
	if len(input.Items) > 0 {
		r.Thread.AppendHistory(input.Items...)
		r.Events.Enqueue(services.Event{Release: len(input.Items)})
	}
}
