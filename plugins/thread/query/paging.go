package query

import (
	"context"
	"slices"

	"spindle/plugins/thread/render"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// sendPage replies with the JSON that encodePage produces from a snapshot of the thread.
func (r *Reader) sendPage[P, R any](
	ctx context.Context, method protocol.Method[P, R], id *string, reply *sdk.Reply[R], encodePage func(*store.Tx) ([]byte, error),
) error {
	if err := request.CanonicalizeID(id); err != nil {
		return err
	}
	if r.threads.IsEphemeral(*id) {
		return protocol.InvalidRequest(request.KindEphemeral, "ephemeral threads do not support %s", method.Name)
	}
	var response []byte
	err := r.threads.View(ctx, *id, request.NewNotLoadedError, func(tx *store.Tx, _ *store.Thread) (err error) {
		response, err = encodePage(tx)
		return err
	})
	if err == nil {
		reply.SendJSON(response)
	}
	return err
}

// ListTurns serves thread/turns/list.
func (r *Reader) ListTurns(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadTurnsListParams, reply *sdk.Reply[protocol.ThreadTurnsListResponse],
) error {
	return r.sendPage(ctx, protocol.ThreadTurnsList, &params.ThreadID, reply, func(tx *store.Tx) ([]byte, error) {
		return render.EncodeTurnsPage(tx, params)
	})
}

// ListItems serves thread/items/list.
func (r *Reader) ListItems(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadItemsListParams, reply *sdk.Reply[protocol.ThreadItemsListResponse],
) error {
	return r.sendPage(ctx, protocol.ThreadItemsList, &params.ThreadID, reply, func(tx *store.Tx) ([]byte, error) {
		span, err := buildItemSpan(tx, params)
		if err != nil {
			return nil, err
		}
		size := request.ClampPageSize(params.Limit)
		span.Limit = size + 1
		var entries []render.ItemEntry
		for _, item := range tx.ListItems(params.ThreadID, span) {
			entry := render.ItemEntry{Item: item}
			if params.DeferOutput != nil && params.TurnID != nil {
				entry, err = deferOutput(item, *params.DeferOutput)
				if err != nil {
					return nil, err
				}
			}
			entries = append(entries, entry)
		}
		getOrdinal := func(entry render.ItemEntry) int64 { return entry.Ordinal }
		return render.EncodePage(render.FormatItemScope(params.ThreadID), entries, size, getOrdinal, render.AppendItemEntry), nil
	})
}

func buildItemSpan(tx *store.Tx, params protocol.ThreadItemsListParams) (store.Span, error) {
	span := store.FullSpan()
	if params.TurnID != nil {
		turn, _ := tx.FindTurn(params.ThreadID, *params.TurnID) // an unknown turn has no items
		span = turn.Span()
	}
	span.Descending = !request.IsAscending(params.SortDirection, true)
	switch cursor := params.Cursor.(type) {
	case protocol.ThreadItemsListCursorString:
		ordinal, err := render.ParseCursor(render.FormatItemScope(params.ThreadID), string(cursor))
		return render.NarrowSpan(span, ordinal), err
	case *protocol.ThreadItemsListCursorItem:
		if protocol.Deref(params.TurnID) == "" {
			return span, request.NewInvalidParamsError("turnId is required when cursor is an item anchor")
		}
		anchors := tx.ListItemsByID(params.ThreadID, span, cursor.ItemID)
		if len(anchors) == 0 {
			return span, request.NewInvalidParamsError("cursor.itemId does not identify an item in the requested history scope")
		}
		if span.Descending {
			return render.NarrowSpan(span, anchors[0].Ordinal-1), nil
		}
		return render.NarrowSpan(span, anchors[0].Ordinal+1), nil
	}
	return span, nil
}

// deferOutput omits the output text of a successful command or MCP call, if requested selects that kind of item.
func deferOutput(stored store.Item, requested protocol.ThreadItemOutputDeferral) (entry render.ItemEntry, err error) {
	entry.Item = stored
	item, err := stored.Decode()
	switch item := item.(type) {
	case *protocol.ThreadItemCommandExecution:
		entry.OutputDeferred = requested.CommandExecution && item.Status == protocol.CommandExecutionStatusCompleted &&
			protocol.Deref(item.AggregatedOutput) != ""
		item.AggregatedOutput = nil
	case *protocol.ThreadItemMcpToolCall:
		entry.OutputDeferred = requested.McpToolCall && item.Status == protocol.McpToolCallStatusCompleted && isPlainText(item.Result)
		item.Result = nil
	}
	if entry.OutputDeferred {
		entry.Body, err = protocol.Marshal(item)
	}
	return entry, err
}

func isPlainText(result *protocol.McpToolCallResult) bool {
	return result != nil && len(result.Content) > 0 && protocol.IsNull(result.StructuredContent) && protocol.IsNull(result.Meta) &&
		!slices.ContainsFunc(result.Content, func(part protocol.Raw) bool { return protocol.Text(protocol.Member(part, "type")) != "text" })
}

// ReadItems serves thread/items/read.
func (r *Reader) ReadItems(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadItemsReadParams, reply *sdk.Reply[protocol.ThreadItemsReadResponse],
) error {
	if count := len(params.ItemIDs); count < 1 || count > request.MaxPageSize {
		return request.NewInvalidRequestError("itemIds must contain 1 to %d IDs", request.MaxPageSize)
	}
	return r.sendPage(ctx, protocol.ThreadItemsRead, &params.ThreadID, reply, func(tx *store.Tx) ([]byte, error) {
		turn, _ := tx.FindTurn(params.ThreadID, params.TurnID)
		items := tx.ListItemsByID(params.ThreadID, turn.Span(), params.ItemIDs...)
		appendItem := func(out []byte, item store.Item) []byte {
			return render.AppendItemEntry(out, render.ItemEntry{Item: item})
		}
		return append(render.AppendList([]byte(`{"data":`), items, appendItem), '}'), nil
	})
}
