package store

import (
	"math"
	"slices"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// MaxOrdinal is greater than every stored ordinal.
const MaxOrdinal = math.MaxInt64

// The kinds of item that are messages.
const (
	KindPrompt = "userMessage"
	KindAnswer = "agentMessage"
)

// Turn is a stored turn. Its items have the ordinals from Ordinal+1 through Last. Last is [MaxOrdinal] while it is open.
type Turn struct {
	ID            string
	Ordinal, Last int64

	// Body is a [protocol.Turn] whose items are not loaded.
	Body []byte
}

// Item is a stored item. A time that is not known is 0.
type Item struct {
	ItemRef
	Kind                   string
	StartedMs, CompletedMs int64

	// Body is a [protocol.ThreadItem].
	Body []byte

	// Text is the searchable text. It is only written, so it is empty in an Item that was read.
	Text string
}

// Span selects the rows with ordinals From through Through.
type Span struct {
	From, Through int64
	Descending    bool
	Limit         int // 0 for all
}

// FullSpan returns the span that selects all rows of a thread.
func FullSpan() Span { return Span{Through: MaxOrdinal} }

// Span returns the span of the turn's items.
func (t Turn) Span() Span { return Span{From: t.Ordinal, Through: t.Last} }

func (s Span) buildClauses(threadID string, args *Arguments) string {
	clauses := "thread_id = " + args.Add(threadID)
	clauses += " AND ordinal BETWEEN " + args.Add(s.From) + " AND " + args.Add(s.Through) + " ORDER BY ordinal"
	if s.Descending {
		clauses += " DESC"
	}
	if s.Limit > 0 {
		clauses += " LIMIT " + args.Add(s.Limit)
	}
	return clauses
}

// NewItem encodes an item for the store.
func NewItem(ordinal int64, turnID string, item protocol.ThreadItem) (Item, error) {
	body, err := protocol.Marshal(item)
	return Item{
		ItemRef:     ItemRef{ID: item.GetID(), TurnID: turnID, Ordinal: ordinal},
		Kind:        protocol.Text(protocol.Member(body, "type")),
		Body:        body,
		Text:        services.GetMessageText(item),
		StartedMs:   protocol.Deref(item.GetStartedAtMs()),
		CompletedMs: protocol.Deref(item.GetCompletedAtMs()),
	}, err
}

// Decode parses the item's body.
func (i Item) Decode() (item protocol.ThreadItem, err error) {
	err = protocol.Unmarshal(i.Body, &item)
	return item, err
}

// AddTurn stores a turn, and the model's context at its start.
func (tx *Tx) AddTurn(threadID string, turn Turn, context Context) {
	tx.Exec("INSERT INTO turns (thread_id, ordinal, id, last_ordinal, body, context) VALUES ($1, $2, $3, $4, $5, $6)",
		threadID, turn.Ordinal, turn.ID, turn.Last, turn.Body, tx.encode(context))
}

// EndTurn replaces a turn's body and last ordinal.
func (tx *Tx) EndTurn(threadID string, turn Turn) {
	tx.Exec("UPDATE turns SET last_ordinal = $1, body = $2 WHERE thread_id = $3 AND ordinal = $4", turn.Last, turn.Body, threadID,
		turn.Ordinal)
}

// SetUnstoredTurn overrides, for reads in this process, the body of the open turn that has turn.Ordinal. It is for a
// turn whose end could not be stored. A nil turn removes the override.
func (s *Store) SetUnstoredTurn(threadID string, turn *Turn) {
	if turn == nil {
		s.unstoredTurns.Delete(threadID)
	} else {
		s.unstoredTurns.Store(threadID, *turn)
	}
}

func (tx *Tx) selectTurns(threadID, clauses string, args ...any) []Turn {
	value, _ := tx.store.unstoredTurns.Load(threadID)
	unstored, found := value.(Turn)
	turns := tx.QueryRows((*Turn).listScanTargets, "SELECT id, ordinal, last_ordinal, body FROM turns WHERE "+clauses, args...)
	for i, turn := range turns {
		if found && turn.Ordinal == unstored.Ordinal && turn.Last == MaxOrdinal {
			turns[i].Body = unstored.Body
		}
	}
	return turns
}

func (t *Turn) listScanTargets() []any { return []any{&t.ID, &t.Ordinal, &t.Last, &t.Body} }

// FindTurn returns the turn with turnID, and whether it exists.
func (tx *Tx) FindTurn(threadID, turnID string) (Turn, bool) {
	return First(tx.selectTurns(threadID, "thread_id = $1 AND id = $2", threadID, turnID))
}

// ListTurns returns the turns in span.
func (tx *Tx) ListTurns(threadID string, span Span) []Turn {
	var args Arguments
	clauses := span.buildClauses(threadID, &args)
	return tx.selectTurns(threadID, clauses, args...)
}

// GetTurnContext returns the model's context at the start of a turn.
func (tx *Tx) GetTurnContext(threadID string, turnOrdinal int64) Context {
	context, _ := First(tx.QueryRows(func(c *Context) []any { return []any{jsonColumn{c}} },
		"SELECT context FROM turns WHERE thread_id = $1 AND ordinal = $2", threadID, turnOrdinal))
	return context
}

// AddItem stores a new item.
func (tx *Tx) AddItem(threadID string, item Item) {
	tx.Exec(`INSERT INTO items (thread_id, ordinal, turn_id, id, kind, started_ms, completed_ms, body)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`,
		threadID, item.Ordinal, item.TurnID, item.ID, item.Kind, item.StartedMs, item.CompletedMs, tx.extractBlobs(threadID, item.Body))
	tx.addMessage(threadID, item.Ordinal, item.Text)
}

// CompleteItem stores the final body of an open item, and makes its text searchable.
func (tx *Tx) CompleteItem(threadID string, item Item) {
	tx.Exec("UPDATE items SET completed_ms = $1, body = $2 WHERE thread_id = $3 AND ordinal = $4",
		item.CompletedMs, tx.extractBlobs(threadID, item.Body), threadID, item.Ordinal)
	tx.addMessage(threadID, item.Ordinal, item.Text)
}

// MoveItem changes the ordinal of an item.
func (tx *Tx) MoveItem(threadID string, from, to int64) {
	tx.Exec("UPDATE items SET ordinal = $1 WHERE thread_id = $2 AND ordinal = $3", to, threadID, from)
	tx.Exec("UPDATE messages SET ordinal = $1 WHERE thread_id = $2 AND ordinal = $3", to, threadID, from)
}

func (tx *Tx) selectItems(threadID string, span Span, args Arguments, condition string) []Item {
	query := "SELECT ordinal, turn_id, id, kind, started_ms, completed_ms, body FROM items WHERE " + condition +
		span.buildClauses(threadID, &args)
	items := tx.QueryRows(func(i *Item) []any {
		return []any{&i.Ordinal, &i.TurnID, &i.ID, &i.Kind, &i.StartedMs, &i.CompletedMs, &i.Body}
	}, query, args...)
	for i := range items {
		items[i].Body = tx.inlineBlobs(items[i].Body)
	}
	return items
}

// Items returns the items in a span.
func (tx *Tx) ListItems(threadID string, span Span) []Item {
	return tx.selectItems(threadID, span, nil, "")
}

// ListItemsOfKind returns the items of one kind in a span.
func (tx *Tx) ListItemsOfKind(threadID string, span Span, kind string) []Item {
	return tx.selectItems(threadID, span, Arguments{kind}, "kind = $1 AND ")
}

// ListItemsByID returns the items in a span that have one of the ids.
func (tx *Tx) ListItemsByID(threadID string, span Span, ids ...string) []Item {
	var args Arguments
	condition := "id IN " + args.addList(ids) + " AND "
	return tx.selectItems(threadID, span, args, condition)
}

// GetItem returns the item with ordinal. It fails tx if there is none.
func (tx *Tx) GetItem(threadID string, ordinal int64) Item {
	item, found := First(tx.ListItems(threadID, Span{From: ordinal, Through: ordinal}))
	if !found {
		tx.Fail(protocol.Internal("storeDamaged", "the thread store has no item %d in thread %s", ordinal, threadID))
	}
	return item
}

// AddHistory stores one item of the model's history.
func (tx *Tx) AddHistory(threadID string, ordinal int64, body []byte) {
	tx.Exec("INSERT INTO history (thread_id, ordinal, body) VALUES ($1, $2, $3)", threadID, ordinal, tx.extractBlobs(threadID, body))
}

// ListRecentHistory returns the last count items of the model's history, oldest first.
func (tx *Tx) ListRecentHistory(threadID string, count int) []protocol.Raw {
	bodies := tx.QueryColumn[[]byte]("SELECT body FROM history WHERE thread_id = $1 ORDER BY ordinal DESC LIMIT $2", threadID, count)
	items := make([]protocol.Raw, 0, len(bodies))
	for _, body := range slices.Backward(bodies) {
		items = append(items, tx.inlineBlobs(body))
	}
	return items
}

func listConversationTables() []string { return []string{"turns", "items", "history"} }

// Truncate deletes a thread's turns, items and history whose ordinals are at least from.
func (tx *Tx) Truncate(threadID string, from int64) {
	for _, table := range listConversationTables() {
		tx.Exec("DELETE FROM "+table+" WHERE thread_id = $1 AND ordinal >= $2", threadID, from)
	}
	tx.deleteMessages(threadID, from, MaxOrdinal)
	tx.releaseUnusedBlobs(threadID)
}
