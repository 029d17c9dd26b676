package render

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk/protocol"
)

// FormatTurnScope returns the scope of the cursors into a thread's turns.
func FormatTurnScope(threadID string) string { return "turns:" + threadID + ":" }

// FormatItemScope returns the scope of the cursors into a thread's items.
func FormatItemScope(threadID string) string { return "items:" + threadID + ":" }

// NewCursor returns the cursor of the page that starts with ordinal. scope identifies the list and the thread.
func NewCursor(scope string, ordinal int64) *string {
	return new(scope + strconv.FormatInt(ordinal, 10))
}

// ParseCursor returns the ordinal of a cursor, which must belong to scope.
func ParseCursor(scope, cursor string) (int64, error) {
	text, inScope := strings.CutPrefix(cursor, scope)
	ordinal, err := strconv.ParseInt(text, 10, 64)
	if !inScope || err != nil {
		return 0, request.NewInvalidCursorError(cursor)
	}
	return ordinal, nil
}

// NarrowSpan returns the part of span that starts at ordinal, in the direction of span.
func NarrowSpan(span store.Span, ordinal int64) store.Span {
	if span.Descending {
		span.Through = min(span.Through, ordinal)
	} else {
		span.From = max(span.From, ordinal)
	}
	return span
}

// ReadNewestCursors returns the cursors of a thread's last turn and last item, for paging backwards.
func ReadNewestCursors(tx *store.Tx, id string) (turns, items *string) {
	newest := store.Span{Through: store.MaxOrdinal, Descending: true, Limit: 1}
	for _, turn := range tx.ListTurns(id, newest) {
		turns = NewCursor(FormatTurnScope(id), turn.Ordinal)
	}
	for _, item := range tx.ListItems(id, newest) {
		items = NewCursor(FormatItemScope(id), item.Ordinal)
	}
	return turns, items
}

// EncodePage encodes the first size rows. A further row only supplies the cursor of the next page.
func EncodePage[T any](scope string, rows []T, size int, ordinal func(T) int64, appendOne func([]byte, T) []byte) []byte {
	next, backwards := []byte("null"), []byte("null")
	if len(rows) > size {
		next, rows = appendString(nil, *NewCursor(scope, ordinal(rows[size]))), rows[:size]
	}
	if len(rows) > 0 {
		backwards = appendString(nil, *NewCursor(scope, ordinal(rows[0])))
	}
	return fmt.Appendf(AppendList([]byte(`{"data":`), rows, appendOne), `,"nextCursor":%s,"backwardsCursor":%s}`, next, backwards)
}

// EncodeTurnsPage returns the JSON of the response to thread/turns/list.
func EncodeTurnsPage(tx *store.Tx, params protocol.ThreadTurnsListParams) ([]byte, error) {
	id, size, view := params.ThreadID, request.ClampPageSize(params.Limit), protocol.TurnItemsViewSummary
	if params.ItemsView != nil {
		view = *params.ItemsView
	}
	span := store.Span{Through: store.MaxOrdinal, Descending: !request.IsAscending(params.SortDirection, false), Limit: size + 1}
	if params.Cursor != nil {
		ordinal, err := ParseCursor(FormatTurnScope(id), *params.Cursor)
		if err != nil {
			return nil, err
		}
		span = NarrowSpan(span, ordinal)
	}
	getOrdinal := func(turn store.Turn) int64 { return turn.Ordinal }
	return EncodePage(FormatTurnScope(id), tx.ListTurns(id, span), size, getOrdinal, func(out []byte, turn store.Turn) []byte {
		out, err := AppendTurn(out, turn.Body, listItemsInView(tx, id, turn, view), view)
		tx.Fail(err)
		return append(bytes.TrimSuffix(out, []byte("}")), `,"metadata":null}`...)
	}), nil
}

func listItemsInView(tx *store.Tx, id string, turn store.Turn, view protocol.TurnItemsView) []store.Item {
	switch view {
	case protocol.TurnItemsViewFull:
		return tx.ListItems(id, turn.Span())
	case protocol.TurnItemsViewSummary:
		first, last := turn.Span(), turn.Span()
		first.Limit, last.Limit, last.Descending = 1, 1, true
		return append(tx.ListItemsOfKind(id, first, store.KindPrompt), tx.ListItemsOfKind(id, last, store.KindAnswer)...)
	default:
		return nil
	}
}
