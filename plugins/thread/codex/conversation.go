package codex

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"spindle/sdk/protocol"
)

// conversation accumulates the state of a thread while its log records are replayed.
type conversation struct {
	threadID string
	meta     meta
	settings settings

	// preamble has the model's history from before the first turn.
	preamble turn
	turns    []*turn
	byID     map[string]*turn

	nowMs            int64 // the timestamp of the current record
	updatedMs        int64
	generatedIDCount int
	skippedCount     int // records that could not be read
}

type turn struct {
	protocol.Turn
	startedMs int64
	implicit  bool // from a legacy log, which has no start or end event for it

	items       []protocol.ThreadItem
	itemIndexes map[string]int // the index in items of each item id
	history     []protocol.Raw
	usage       *protocol.ThreadTokenUsage

	// compactedAt is the index in history of the last compaction's first item, or -1.
	compactedAt int
}

// event is the union of the members of the event_msg payloads that are imported.
type event struct {
	Type       string  `json:"type"`
	TurnID     string  `json:"turn_id"`
	RootTurnID *string `json:"root_turn_id"`
	DurationMs *int64  `json:"duration_ms"`
	NumTurns   int     `json:"num_turns"`

	Error          protocol.Raw `json:"error"`
	Info           protocol.Raw `json:"info"`
	ThreadSettings protocol.Raw `json:"thread_settings"`

	Item          protocol.Raw `json:"item"`
	StartedAtMs   int64        `json:"started_at_ms"`
	CompletedAtMs int64        `json:"completed_at_ms"`
}

func newConversation(threadID string, metadata meta) *conversation {
	return &conversation{threadID: threadID, meta: metadata, preamble: turn{compactedAt: -1}, byID: map[string]*turn{}}
}

// addLine replays one record. An incomplete last line is not counted as skipped, because Codex may still be writing it.
func (c *conversation) addLine(line []byte, complete bool) bool {
	var r record
	err := protocol.Unmarshal(line, &r)
	if err == nil {
		c.nowMs = max(1, r.Timestamp.UnixMilli())
		err = c.addRecord(r)
	}
	if err != nil && complete {
		c.skippedCount++
	}
	return true
}

func (c *conversation) addRecord(r record) error {
	switch r.Type {
	case "response_item":
		return c.getLatestTurn().addHistoryItem(r.Payload)
	case "compacted":
		return c.addCompaction(r.Payload)
	case "turn_context":
		return c.settings.addContext(r.Payload)
	case "event_msg":
		var e event
		if err := protocol.Unmarshal(r.Payload, &e); err != nil {
			return err
		}
		return c.addEvent(e, r.Payload)
	}
	return nil
}

func (c *conversation) addEvent(e event, payload protocol.Raw) error {
	switch e.Type {
	case "task_started":
		c.findOrAddTurn(e.TurnID, true).RootTurnID = e.RootTurnID
	case "task_complete":
		c.endTurn(e, protocol.TurnStatusCompleted)
	case "turn_aborted":
		c.endTurn(e, protocol.TurnStatusInterrupted)
	case "item_completed":
		item, err := convertItem(e.Item)
		if err != nil {
			return err
		}
		c.addItem(c.findOrAddTurn(e.TurnID, false), item, e.StartedAtMs, e.CompletedAtMs)
	case "user_message", "agent_message", "agent_reasoning":
		return c.addLegacyEvent(e.Type, payload)
	case "token_count":
		return c.getLatestTurn().setUsage(e.Info)
	case "thread_settings_applied":
		return c.settings.addApplied(e.ThreadSettings)
	case "thread_rolled_back":
		retained := len(c.turns) - min(max(e.NumTurns, 0), len(c.turns))
		for _, dropped := range c.turns[retained:] {
			delete(c.byID, dropped.ID)
		}
		c.turns = c.turns[:retained]
	}
	return nil
}

func (c *conversation) getLatestTurn() *turn {
	if len(c.turns) == 0 {
		return &c.preamble
	}
	return c.turns[len(c.turns)-1]
}

// generateID returns an id for a turn or item of a legacy log. Each replay generates the same ids.
func (c *conversation) generateID(kind string) string {
	c.generatedIDCount++
	return fmt.Sprintf("imported-%s-%d", kind, c.generatedIDCount)
}

// findOrAddTurn returns the turn with id, adding it if necessary. An empty id selects the latest turn, or a new one if
// forceNew is set.
func (c *conversation) findOrAddTurn(id string, forceNew bool) *turn {
	if id == "" && !forceNew && len(c.turns) > 0 {
		return c.getLatestTurn()
	}
	if id == "" {
		id = c.generateID("turn")
	}
	if c.byID[id] == nil {
		c.byID[id] = &turn{startedMs: c.nowMs, compactedAt: -1, itemIndexes: map[string]int{}, Turn: protocol.Turn{
			ID: id, StartedAt: new(c.nowMs / 1000), Status: protocol.TurnStatusInterrupted, ItemsView: protocol.TurnItemsViewNotLoaded,
		}}
		c.turns, c.updatedMs = append(c.turns, c.byID[id]), max(c.updatedMs, c.nowMs)
	}
	return c.byID[id]
}

func (c *conversation) endTurn(e event, status protocol.TurnStatus) {
	t := c.findOrAddTurn(e.TurnID, false)
	t.Status, t.CompletedAt, t.DurationMs, c.updatedMs = status, new(c.nowMs/1000), e.DurationMs, max(c.updatedMs, c.nowMs)
	if !protocol.IsNull(e.Error) && status == protocol.TurnStatusCompleted {
		t.Status = protocol.TurnStatusFailed
		t.Error = &protocol.TurnError{Message: cmp.Or(protocol.Text(protocol.Member(e.Error, "message")), protocol.Text(e.Error))}
		name := protocol.Text(protocol.Member(e.Error, "codex_error_info"))
		isUnknownName := name != "" && protocol.Decode(encode(toCamelCase(name)), &t.Error.CodexErrorInfo) != nil
		if isUnknownName {
			t.Error.CodexErrorInfo = nil
		}
	}
}

func (c *conversation) addItem(t *turn, item protocol.ThreadItem, startedMs, completedMs int64) {
	completedMs = cmp.Or(completedMs, c.nowMs)
	item.SetStartedAtMs(new(cmp.Or(startedMs, completedMs)))
	item.SetCompletedAtMs(&completedMs)
	c.updatedMs = max(c.updatedMs, c.nowMs)
	if index, exists := t.itemIndexes[item.GetID()]; exists {
		t.items[index] = item
		return
	}
	t.itemIndexes[item.GetID()], t.items = len(t.items), append(t.items, item)
}

func (c *conversation) addLegacyEvent(kind string, payload protocol.Raw) error {
	if c.meta.HistoryMode == string(protocol.ThreadHistoryModePaginated) {
		return nil
	}
	item, err := convertLegacyItem(kind, c.generateID("item"), payload)
	if err != nil {
		return err
	}
	t := c.getLatestTurn()
	if t == &c.preamble || kind == "user_message" && (t.implicit || t.CompletedAt != nil) {
		previous := t
		t = c.findOrAddTurn("", true)
		t.implicit, t.Status = true, protocol.TurnStatusCompleted
		// The prompt's history item precedes its event, so move it to the new turn.
		lastIndex := len(previous.history) - 1
		if lastIndex > previous.compactedAt && protocol.Text(protocol.Member(previous.history[lastIndex], "role")) == "user" {
			previous.history, t.history = previous.history[:lastIndex], slices.Clone(previous.history[lastIndex:])
		}
	}
	c.addItem(t, item, 0, 0)
	return nil
}

func (t *turn) addHistoryItem(item protocol.Raw) error {
	const private = "internal_chat_message_metadata_passthrough"
	switch protocol.Text(protocol.Member(item, "type")) {
	case "":
		return errors.New("a response item has no type")
	case "additional_tools", "ghost_snapshot": // internal to Codex
		return nil
	}
	members, err := parseObject(item)
	if err != nil {
		return err
	}
	delete(members, private)
	item, err = protocol.Marshal(members)
	if err == nil {
		t.history = append(t.history, item)
	}
	return err
}

func (c *conversation) addCompaction(payload protocol.Raw) error {
	var compacted struct {
		Message string         `json:"message"`
		History []protocol.Raw `json:"replacement_history"`
	}
	if err := protocol.Unmarshal(payload, &compacted); err != nil {
		return err
	}
	if compacted.History == nil { // a legacy log has only the summary
		summary := encode(compacted.Message)
		const format = `{"type":"message","role":"user","content":[{"type":"input_text","text":%s}]}`
		compacted.History = []protocol.Raw{fmt.Appendf(nil, format, []byte(summary))}
	}
	t := c.getLatestTurn()
	t.compactedAt = len(t.history)
	var errs []error
	for _, item := range compacted.History {
		errs = append(errs, t.addHistoryItem(item))
	}
	return errors.Join(errs...)
}

func (t *turn) setUsage(info protocol.Raw) error {
	if protocol.IsNull(info) {
		return nil
	}
	usage := &protocol.ThreadTokenUsage{}
	err := protocol.Unmarshal(encode(object{
		"total":              convertKeys(protocol.Member(info, "total_token_usage")),
		"last":               convertKeys(protocol.Member(info, "last_token_usage")),
		"modelContextWindow": protocol.Member(info, "model_context_window"),
	}), usage)
	if err == nil {
		t.usage = usage
	}
	return err
}
