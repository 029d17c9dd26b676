package external

import (
	"time"

	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/tool"
	"spindle/sdk/protocol"
)

type contentItem = protocol.DynamicToolCallOutputContentItem

func newTextContent(text string) []contentItem {
	return []contentItem{&protocol.DynamicToolCallOutputContentItemInputText{Text: text}}
}

// startedItem is a dynamicToolCall item in progress. Plugin tools use that type too, since every client can render it.
type startedItem struct {
	events    *journal.Emitter
	item      protocol.ThreadItemDynamicToolCall
	startedAt time.Time
}

func startItem(call *tool.Call, namespace string) (*startedItem, error) {
	item := protocol.ThreadItemDynamicToolCall{
		ID: call.ID, Namespace: protocol.NullIfZero(namespace), Tool: call.Name(), Arguments: call.Arguments,
		Status: protocol.DynamicToolCallStatusInProgress,
	}
	if err := call.Events.StartItem(new(item)); err != nil {
		return nil, err
	}
	return &startedItem{events: call.Events, item: item, startedAt: time.Now()}, nil
}

func (s *startedItem) complete(content []contentItem, isSuccess bool) {
	s.item.ContentItems = content
	s.item.Success = &isSuccess
	s.item.DurationMs = new(time.Since(s.startedAt).Milliseconds())
	s.item.Status = protocol.DynamicToolCallStatusCompleted
	if !isSuccess {
		s.item.Status = protocol.DynamicToolCallStatusFailed
	}
	s.events.CompleteItem(&s.item)
}
