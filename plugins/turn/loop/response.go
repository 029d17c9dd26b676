package loop

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// responseHandler is the [model.Source] of one response. It converts the response's events to thread items, history and tool calls.
type responseHandler struct {
	conversation *conversation
	runner       *Runner
	snapshot     *turnconfig.Snapshot
	registry     *tool.Registry
	calls        *tool.Batch

	// turnCtx is the context of the tool calls, which outlive a response that steering input cancels.
	turnCtx context.Context

	requestInput []protocol.Raw // the input of the latest attempt
	openItems    []openItem
	message      string // the text of the response's last message that has any

	hasDiscardedCall bool

	// pendingReasoning is appended together with the next item, since providers reject reasoning that no item follows.
	pendingReasoning []protocol.Raw
}

type openItem struct {
	id   string // the provider's
	item streamedItem
}

func (c *conversation) newResponseHandler(ctx context.Context) *responseHandler {
	snapshot := c.runner.Config.Load()
	registry := tool.NewRegistry(snapshot)
	addTools := cmp.Or(c.summarized, c).addTools
	if addTools != nil {
		addTools(registry, snapshot)
	}
	return &responseHandler{
		conversation: c, runner: c.runner, snapshot: snapshot, registry: registry,
		calls: c.runner.Dispatcher.NewBatch(registry), turnCtx: ctx,
	}
}

func (h *responseHandler) GetAccess(ctx context.Context, rejectedCredential string) (services.Access, error) {
	return h.runner.getAccess(ctx, h.conversation.getModelName(h.snapshot), rejectedCredential)
}

func (h *responseHandler) BuildRequest(context.Context) (model.Request, error) {
	c, snapshot := h.conversation, h.snapshot
	config, settings := snapshot.Config, snapshot.Settings
	h.calls.CollectOutputs(c.appendHistory) // the calls of a failed attempt
	h.requestInput = c.history.log.Items()
	request := model.Request{
		Model: c.getModelName(snapshot), Instructions: c.instructions, Tools: h.registry.Declarations(),
		Input: h.requestInput, Cache: &c.history.encodings, Socket: c.socket, DisableToolCalls: c.summarized != nil,
		Effort: protocol.Deref(settings.Effort), Summary: string(protocol.Deref(settings.Summary)),
		Verbosity: config.Verbosity, ServiceTier: selectServiceTier(snapshot),
		ThreadID: snapshot.ThreadID, SessionID: snapshot.Thread.SessionID, TurnID: snapshot.TurnID,
		Originator: snapshot.Thread.Originator, SubAgent: c.subAgentKind, Metadata: h.runner.Config.Load().Metadata,
	}
	if c.isMain {
		request.OutputSchema = snapshot.OutputSchema
	}
	if cmp.Or(c.summarized, c).isMain && config.WebSearch != protocol.WebSearchModeDisabled && config.IsToolEnabled("web_search") {
		request.WebSearch = config.WebSearch
		request.Search = config.Search
	}
	return request, h.turnCtx.Err()
}

// selectServiceTier returns the tier to send. A tier that is set for one turn
// bypasses the config plugin, so the `fast` alias and features.fast_mode are applied here too.
func selectServiceTier(snapshot *turnconfig.Snapshot) string {
	tier := protocol.Deref(snapshot.Settings.ServiceTier)
	switch tier {
	case services.TierDefault: // clients set it on every turn, and some providers reject it
		return ""
	case "fast", services.TierFast:
		if isEnabled, isSet := snapshot.Config.Features["fast_mode"]; isSet && !isEnabled {
			return ""
		}
		return services.TierFast
	}
	return tier
}

func (h *responseHandler) HandleEvent(event model.Event) {
	switch event.Kind {
	case model.ItemAdded:
		h.startItem(event.ItemID, history.ParseItem(event.Item))
	case model.ItemDone:
		h.completeItem(event.ItemID, event.Item)
	case model.Retrying:
		h.closeOpenItems(false)
		h.runner.emitRateLimits()
		h.runner.Events.EnqueueNotification(protocol.ErrorEvent, protocol.ErrorNotification{
			ThreadID: h.snapshot.ThreadID, TurnID: h.snapshot.TurnID, Error: event.Err.TurnError, WillRetry: true,
		})
	case model.Warning:
		h.runner.emitWarningOnce(event.Delta)
	case model.Repaired:
		h.conversation.appendHistory(event.Item)
		if event.Delta != "" {
			h.runner.Events.EmitWarning(event.Delta)
		}
	case model.ResponseHeaders:
		h.runner.recordRateLimits(event.Headers)
	default:
		if index := h.findOpenItem(event.ItemID); index >= 0 {
			h.openItems[index].item.addDelta(event)
		}
	}
}

func (h *responseHandler) findOpenItem(id string) int {
	return slices.IndexFunc(h.openItems, func(open openItem) bool { return open.id == id })
}

// startItem starts the thread item for a response item, unless it is already open or clients do not see it.
func (h *responseHandler) startItem(id string, item history.Item) {
	events := h.runner.Events
	hasTools := h.conversation.addTools != nil
	if hasTools {
		h.runner.Toolset.PrepareForItem(h.snapshot, item)
	}
	var streamed streamedItem
	switch {
	case h.findOpenItem(id) >= 0:
	case item.Type == history.TypeMessage && h.conversation.isMain:
		streamed = startMessage(events, h.runner.reserveItemID(id), item.Phase, h.snapshot.IsPlanMode())
	case item.Type == history.TypeReasoning && hasTools:
		streamed = startReasoning(events, h.runner.reserveItemID(id))
	case item.Type == history.TypeWebSearchCall:
		streamed = startWebSearch(events, h.runner.reserveItemID(id))
	}
	if streamed != nil {
		h.openItems = append(h.openItems, openItem{id: id, item: streamed})
	}
}

// reserveItemID returns the provider's id, or a new one if the turn has used it before, since clients would merge the two items.
func (r *Runner) reserveItemID(id string) string {
	if r.usedItemIDs[id] {
		return protocol.NewID()
	}
	r.usedItemIDs[id] = true
	return id
}

func (h *responseHandler) completeItem(id string, raw protocol.Raw) {
	item := history.ParseItem(raw)
	h.startItem(id, item)
	if index := h.findOpenItem(id); index >= 0 {
		h.openItems[index].item.complete(&item)
		h.openItems = slices.Delete(h.openItems, index, index+1)
	}
	if item.Type == history.TypeReasoning {
		h.pendingReasoning = append(h.pendingReasoning, raw)
		return
	}
	h.conversation.appendHistory(append(h.pendingReasoning, raw)...)
	h.pendingReasoning = nil
	switch {
	case item.Type == history.TypeMessage:
		h.recordMessage(item.Text())
	case item.IsCall() && h.conversation.summarized != nil: // some servers ignore tool_choice
		h.hasDiscardedCall = true
	case item.IsCall():
		h.calls.StartCall(h.turnCtx, item, h.requestInput)
	}
}

func (h *responseHandler) recordMessage(text string) {
	if strings.TrimSpace(text) == "" {
		return
	}
	h.message = text
	h.conversation.lastMessage, h.conversation.hasMessage = text, true
	if h.conversation.isMain {
		h.runner.finalMessage = text
	}
}

// closeOpenItems completes the items that the stream left open. If shouldAppendText is true,
// a partial message joins the history. It is false for a retry, in which the model starts over.
func (h *responseHandler) closeOpenItems(shouldAppendText bool) {
	for _, open := range h.openItems {
		partialText := open.item.complete(nil)
		if shouldAppendText && partialText != "" {
			h.conversation.appendHistory(history.NewTextMessage(history.RoleAssistant, partialText))
		}
	}
	h.openItems, h.pendingReasoning = nil, nil
}

// streamedItem is a thread item that has started and receives deltas.
type streamedItem interface {
	addDelta(model.Event)

	// complete completes the item from final, or from the deltas if final is nil. It returns the text of a message.
	complete(final *history.Item) string
}
