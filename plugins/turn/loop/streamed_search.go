package loop

import (
	"cmp"
	"strings"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
)

// streamedWebSearch is a web search that the provider runs.
type streamedWebSearch struct {
	events *journal.Emitter
	id     string
}

func startWebSearch(events *journal.Emitter, id string) *streamedWebSearch {
	_ = events.StartItem(&protocol.ThreadItemWebSearch{ID: id, Action: &protocol.WebSearchActionOther{}}) // a failure ends the turn
	return &streamedWebSearch{events: events, id: id}
}

func (*streamedWebSearch) addDelta(model.Event) {}

func (s *streamedWebSearch) complete(final *history.Item) string {
	var action struct {
		Type    string   `json:"type"`
		Query   *string  `json:"query"`
		Queries []string `json:"queries"`
		URL     *string  `json:"url"`
		Pattern *string  `json:"pattern"`
	}
	if final != nil {
		_ = protocol.Unmarshal(final.Action, &action) // an action that cannot be decoded is reported as `other`
	}
	item := &protocol.ThreadItemWebSearch{ID: s.id, Action: &protocol.WebSearchActionOther{}}
	item.Query = cmp.Or(protocol.Deref(cmp.Or(action.Query, action.URL)), strings.Join(action.Queries, ", "))
	switch action.Type {
	case "search":
		item.Action = &protocol.WebSearchActionSearch{Query: action.Query, Queries: action.Queries}
	case "open_page":
		item.Action = &protocol.WebSearchActionOpenPage{URL: action.URL}
	case "find_in_page":
		item.Action = &protocol.WebSearchActionFindInPage{URL: action.URL, Pattern: action.Pattern}
	}
	s.events.CompleteItem(item)
	return ""
}
