package loop

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/prompt"
	"spindle/plugins/turn/truncate"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// retainedPromptTokens limits the text of the user's latest prompts that a compaction retains.
const retainedPromptTokens = 20_000

// RunCompaction compacts the thread's history at the user's request.
func (r *Runner) RunCompaction(ctx context.Context) error {
	if err := r.prepareTurn(ctx); err != nil {
		return err
	}
	main := r.newMainConversation()
	return main.compactHistory(ctx, compaction{source: "manual", tokenBudget: main.getTokenLimit()})
}

// getContextWindow returns the model's context window, or the smaller size at which the provider has rejected this conversation.
func (c *conversation) getContextWindow() int64 {
	return model.FindContextLimit(c.history.log.Items(), c.runner.access, c.runner.accessModel)
}

// getTokenLimit returns the token count at which the conversation is compacted.
func (c *conversation) getTokenLimit() int64 {
	const noLimit = math.MaxInt32
	windowLimit := c.getContextWindow() * 9 / 10
	configuredLimit := max(c.runner.Config.Load().Config.CompactAtTokens, 0)
	return min(cmp.Or(windowLimit, noLimit), cmp.Or(configuredLimit, noLimit))
}

func (c *conversation) compactIfNeeded(ctx context.Context) error {
	// The model may have changed, and the context window with it.
	if _, err := c.runner.getAccess(ctx, c.getModelName(c.runner.Config.Load()), ""); err != nil {
		return err
	}
	if c.history.log.TokenCount < c.getTokenLimit() || !c.isCompactable() {
		return nil
	}
	return c.compactHistory(ctx, compaction{source: "auto", tokenBudget: c.getTokenLimit()})
}

// isCompactable reports whether the history has more than context sections and one prompt.
func (c *conversation) isCompactable() bool {
	itemCount := 0
	return slices.ContainsFunc(c.history.log.Items(), func(raw protocol.Raw) bool {
		if !history.IsRepair(raw) && !history.ParseItem(raw).IsSection() {
			itemCount++
		}
		return itemCount > 1
	})
}

// estimateCompactableTokens returns the size of the items that a compaction can replace: all but the context sections.
func (c *conversation) estimateCompactableTokens() (tokenCount int64) {
	for _, raw := range c.history.log.Items() {
		if !history.IsRepair(raw) && !history.ParseItem(raw).IsSection() {
			tokenCount += history.EstimateTokens(raw)
		}
	}
	return tokenCount
}

// compaction is the parameters of one compaction.
type compaction struct {
	source          string // "auto" or "manual", for the hooks
	tokenBudget     int64  // the compacted history stays well below it
	isAfterOverflow bool
}

// compactHistory replaces the history with the user's latest prompts and a summary.
func (c *conversation) compactHistory(ctx context.Context, params compaction) error {
	interceptors, events, source := c.runner.Interceptors, c.runner.Events, params.source
	outcome, err := interceptors.RunHooks(ctx, services.HookParams{Event: protocol.HookEventNamePreCompact, Source: source})
	if err != nil || outcome.Stop {
		return err
	}
	item := &protocol.ThreadItemContextCompaction{ID: protocol.NewID()}
	if err := events.StartItem(item); err != nil {
		return err
	}
	summary, err := c.requestSummary(ctx, params.isAfterOverflow)
	if err != nil { // the item has no status field, and every started item must complete
		events.EmitWarning("The compaction did not finish, and the history is unchanged: " + err.Error())
		events.CompleteItem(item)
		return err
	}
	c.replaceHistory(summary, params.tokenBudget)
	events.CompleteItem(item)
	_, err = interceptors.RunHooks(ctx, services.HookParams{Event: protocol.HookEventNamePostCompact, Source: source})
	return err
}

// requestSummary has the model summarize the history. The first request declares the conversation's tools, so that the prompt
// cache hits. They are omitted if the model calls one or the request is too large, and then the older half of the items is.
func (c *conversation) requestSummary(ctx context.Context, isAfterOverflow bool) (string, error) {
	declaresTools := !isAfterOverflow
	if declaresTools && c.isMain {
		err := c.runner.Toolset.LoadMcpTools(ctx, c.runner.Config.Load())
		if err != nil {
			return "", err
		}
	}
	for items := c.history.log.Items(); ; declaresTools = false {
		summarizer := c.newSummarizer(items, declaresTools)
		result, err := summarizer.requestResponse(ctx)
		if c.isMain && (err == nil || result.Usage != nil) {
			c.runner.emitUsage(result.Usage)
		}
		modelErr, isOverflow := asContextOverflow(err)
		isOverflow = isOverflow || modelErr != nil && modelErr.IsRequestTooLarge
		hasCall := err == nil && result.hasDiscardedCall || modelErr != nil && modelErr.IsMalformedCall
		switch {
		case declaresTools && (isOverflow || hasCall):
		case isOverflow && len(items) > 0:
			items = dropOlderHalf(items)
		case err != nil:
			return "", err
		case result.message == "":
			return "", errors.New("the model gave no summary, so the history is unchanged")
		default:
			return result.message, nil
		}
	}
}

func (c *conversation) newSummarizer(items []protocol.Raw, declaresTools bool) *conversation {
	summarizer := &conversation{
		runner: c.runner, history: &cachedHistory{}, socket: c.socket,
		instructions: c.instructions, modelName: c.modelName, subAgentKind: "compact",
	}
	if declaresTools {
		summarizer.summarized = c
	}
	summarizer.appendHistory(items...)
	summarizer.appendHistory(prompt.NewSummaryRequest(c.runner.Config.Load().Config))
	return summarizer
}

// dropOlderHalf drops the oldest items that together hold at least half of the tokens.
func dropOlderHalf(items []protocol.Raw) []protocol.Raw {
	tokensToDrop := history.EstimateTokens(items...) / 2
	for tokensToDrop >= 0 && len(items) > 0 {
		tokensToDrop -= history.EstimateTokens(items[0])
		items = items[1:]
	}
	return items
}

func (c *conversation) replaceHistory(summary string, tokenBudget int64) {
	accepted := model.SelectAcceptedItems(c.history.log.Items(), c.runner.access, c.runner.accessModel)
	earlier, unanswered := splitUnanswered(accepted, tokenBudget*3/4)
	prompts := selectLatestPrompts(earlier, min(retainedPromptTokens, (tokenBudget-history.EstimateTokens(unanswered...))/4))
	repairs := model.SelectLastingRepairs(c.history.log.Items())
	*c.history = cachedHistory{}
	items := slices.Concat(repairs, c.diffSections(), prompts, []protocol.Raw{prompt.NewSummaryMessage(summary)}, unanswered)
	c.history.log.Append(items...)
	if c.isMain {
		c.runner.Events.Enqueue(services.Event{Compacted: items})
		c.runner.emitContextSize(c.history.log.TokenCount)
	}
}

// splitUnanswered splits off the messages that follow the model's last item, as
// far as they fit tokenBudget. A compaction retains them verbatim.
func splitUnanswered(items []protocol.Raw, tokenBudget int64) (earlier, unanswered []protocol.Raw) {
	for ; len(items) > 0; items = items[:len(items)-1] {
		raw := items[len(items)-1]
		item := history.ParseItem(raw)
		if item.IsSection() || history.IsRepair(raw) {
			continue
		}
		tokenBudget -= history.EstimateTokens(raw)
		isInput := item.Role == history.RoleUser || item.Role == history.RoleDeveloper
		if tokenBudget < 0 || !isInput || prompt.ClassifyMessage(item) == history.KindSummary {
			break
		}
		unanswered = append(unanswered, raw)
	}
	slices.Reverse(unanswered)
	return items, unanswered
}

// selectLatestPrompts returns the text of the user's last messages, truncated to tokenBudget.
func selectLatestPrompts(items []protocol.Raw, tokenBudget int64) (prompts []protocol.Raw) {
	for _, raw := range slices.Backward(items) {
		if tokenBudget <= 0 {
			break
		}
		item := history.ParseItem(raw)
		text := item.Text()
		if item.Role != history.RoleUser || text == "" || prompt.ClassifyMessage(item) != history.KindText {
			continue
		}
		prompts = append(prompts, history.NewTextMessage(history.RoleUser, truncate.Middle(text, int(tokenBudget))))
		tokenBudget -= truncate.EstimateTokens(int64(len(text)))
	}
	slices.Reverse(prompts)
	return prompts
}
