package loop

import (
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
)

// maxReasoningIndex limits the allocation that a part index from the provider can cause.
const maxReasoningIndex = 1024

type streamedReasoning struct {
	events           *journal.Emitter
	id               string
	summary, content [][]byte
}

func startReasoning(events *journal.Emitter, id string) *streamedReasoning {
	_ = events.StartItem(&protocol.ThreadItemReasoning{ID: id}) // a failure ends the turn
	return &streamedReasoning{events: events, id: id}
}

func (r *streamedReasoning) addDelta(event model.Event) {
	threadID, turnID := r.events.ThreadID(), r.events.TurnID()
	switch event.Kind {
	case model.SummaryPartAdded:
		r.events.SendProgress(protocol.ItemReasoningSummaryPartAddedEvent, protocol.ReasoningSummaryPartAddedNotification{
			ThreadID: threadID, TurnID: turnID, ItemID: r.id, SummaryIndex: event.Index,
		})
	case model.SummaryDelta:
		r.summary = appendToPart(r.summary, event)
		r.events.SendProgress(protocol.ItemReasoningSummaryTextDeltaEvent, protocol.ReasoningSummaryTextDeltaNotification{
			ThreadID: threadID, TurnID: turnID, ItemID: r.id, SummaryIndex: event.Index, Delta: event.Delta,
		})
	case model.ReasoningDelta:
		r.content = appendToPart(r.content, event)
		r.events.SendProgress(protocol.ItemReasoningTextDeltaEvent, protocol.ReasoningTextDeltaNotification{
			ThreadID: threadID, TurnID: turnID, ItemID: r.id, ContentIndex: event.Index, Delta: event.Delta,
		})
	}
}

func appendToPart(parts [][]byte, event model.Event) [][]byte {
	index := int(min(max(event.Index, 0), maxReasoningIndex))
	for len(parts) <= index {
		parts = append(parts, nil)
	}
	parts[index] = append(parts[index], event.Delta...)
	return parts
}

func (r *streamedReasoning) complete(final *history.Item) string {
	item := &protocol.ThreadItemReasoning{ID: r.id}
	if final != nil {
		item.Summary, item.Content = history.ExtractTexts(final.Summary), history.ExtractTexts(final.Content)
	} else {
		item.Summary, item.Content = convertToStrings(r.summary), convertToStrings(r.content)
	}
	r.events.CompleteItem(item)
	return ""
}

func convertToStrings(parts [][]byte) []string {
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = string(part)
	}
	return texts
}
