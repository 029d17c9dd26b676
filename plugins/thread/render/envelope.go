// Package render builds responses and notifications around the stored JSON of turns and items, without decoding it.
package render

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"slices"
	"strconv"

	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

func newMismatchError(pattern string) error {
	return protocol.Internal("storeDamaged", "cannot encode a stored turn or item: its JSON does not contain %s", pattern)
}

// Splice is encoded JSON that replaces an empty member of a response. A nil value replaces nothing.
type Splice struct {
	key, placeholder string
	value            []byte
}

// NewTurnsSplice sets thread.turns to the result of [EncodeAllTurns].
func NewTurnsSplice(turns []byte) Splice { return Splice{`"turns":`, "[]", turns} }

// NewInitialPageSplice sets initialTurnsPage to the result of [EncodeTurnsPage].
func NewInitialPageSplice(page []byte) Splice { return Splice{`"initialTurnsPage":`, "null", page} }

// SendResponse replies with response, after applying splices to its JSON.
func SendResponse[R any](reply *sdk.Reply[R], response R, splices ...Splice) error {
	document, err := encodeResponse(response, splices...)
	if err == nil {
		reply.SendJSON(document)
	}
	return err
}

func encodeResponse(response any, splices ...Splice) ([]byte, error) {
	document, err := protocol.Marshal(response)
	if err != nil {
		return nil, err
	}
	// The last member is replaced first, so that no search passes through spliced content, which may contain any JSON.
	slices.SortFunc(splices, func(a, b Splice) int { return cmp.Compare(b.findOffset(document), a.findOffset(document)) })
	for _, splice := range splices {
		if splice.value == nil {
			continue
		}
		offset := splice.findOffset(document)
		if offset < 0 {
			return nil, newMismatchError(splice.key + splice.placeholder)
		}
		start := offset + len(splice.key)
		document = slices.Concat(document[:start], splice.value, document[start+len(splice.placeholder):])
	}
	return document, nil
}

// findOffset cannot match within a string, where the key's quotes would be escaped.
func (s Splice) findOffset(document []byte) int {
	return bytes.Index(document, []byte(s.key+s.placeholder))
}

// AppendList appends a JSON array of values to out.
func AppendList[T any](out []byte, values []T, appendOne func([]byte, T) []byte) []byte {
	out = append(out, '[')
	for i, value := range values {
		if i > 0 {
			out = append(out, ',')
		}
		out = appendOne(out, value)
	}
	return append(out, ']')
}

func appendString(out []byte, text string) []byte {
	out, _ = jsontext.AppendQuote(out, text) // the only error is invalid UTF-8, which is replaced
	return out
}

func appendTime(out []byte, ms int64) []byte {
	if ms == 0 {
		return append(out, "null"...)
	}
	return strconv.AppendInt(out, ms, 10)
}

// EncodeItemEvent returns the params of item/started or item/completed, as method selects.
func EncodeItemEvent(method, threadID string, item store.Item) (protocol.Raw, error) {
	out := append(make([]byte, 0, len(item.Body)+200), `{"item":`...)
	if method == protocol.ItemStartedEvent.Name {
		if item.CompletedMs != 0 {
			var err error
			item.Body, err = clearCompletionTime(item.Body)
			if err != nil {
				return nil, err
			}
		}
		out = appendTime(append(append(out, item.Body...), `,"startedAtMs":`...), item.StartedMs)
	} else {
		out = appendTime(append(append(out, item.Body...), `,"contentTokenCount":null,"completedAtMs":`...), item.CompletedMs)
	}
	out = appendString(append(out, `,"threadId":`...), threadID)
	return append(appendString(append(out, `,"turnId":`...), item.TurnID), '}'), nil
}

// clearCompletionTime walks the members of body, because a byte pattern could match within a tool call's arguments.
func clearCompletionTime(body []byte) ([]byte, error) {
	const member = "completedAtMs"
	found := false
	body, err := protocol.ReplaceMembers(body, func(name []byte, value protocol.Raw) protocol.Raw {
		if string(name) != member {
			return value
		}
		found = true
		return protocol.Raw("null")
	})
	if err != nil || !found {
		return nil, newMismatchError(member)
	}
	return body, nil
}

// EncodeTurnCompleted returns the params of turn/completed for the encoded turn.
func EncodeTurnCompleted(threadID string, turn []byte) protocol.Raw {
	return slices.Concat(appendString([]byte(`{"threadId":`), threadID), []byte(`,"turn":`), turn, []byte("}"))
}

// ItemEntry is the stored form of a [protocol.ThreadItemEntry].
type ItemEntry struct {
	store.Item
	OutputDeferred bool
}

// AppendItemEntry appends the JSON of entry to out.
func AppendItemEntry(out []byte, entry ItemEntry) []byte {
	out = append(append(out, `{"item":`...), entry.Body...)
	out = appendString(append(out, `,"turnId":`...), entry.TurnID)
	out = appendTime(append(out, `,"startedAtMs":`...), entry.StartedMs)
	out = appendTime(append(out, `,"completedAtMs":`...), entry.CompletedMs)
	if entry.OutputDeferred {
		out = append(out, `,"outputDeferred":true`...)
	}
	return append(out, '}')
}

// AppendTurn appends the stored turn body to out, with items in place of its empty list. If it fails, it returns out unchanged.
func AppendTurn(out, body []byte, items []store.Item, view protocol.TurnItemsView) ([]byte, error) {
	const placeholder = `"items":[],"itemsView":"notLoaded"`
	before, after, found := bytes.Cut(body, []byte(placeholder))
	if !found {
		return out, newMismatchError(placeholder)
	}
	out = append(append(out, before...), `"items":`...)
	out = AppendList(out, items, func(out []byte, item store.Item) []byte { return append(out, item.Body...) })
	out = appendString(append(out, `,"itemsView":`...), string(view))
	return append(out, after...), nil
}

// EncodeAllTurns returns the JSON array of a thread's turns with all their items. An encoding error fails tx.
func EncodeAllTurns(tx *store.Tx, threadID string) []byte {
	turns, items := tx.ListTurns(threadID, store.FullSpan()), tx.ListItems(threadID, store.FullSpan())
	size := 300 * len(turns)
	for _, item := range items {
		size += len(item.Body) + 1
	}
	return AppendList(make([]byte, 0, size), turns, func(out []byte, turn store.Turn) []byte {
		count := 0
		for count < len(items) && items[count].Ordinal <= turn.Last {
			count++
		}
		out, err := AppendTurn(out, turn.Body, items[:count], protocol.TurnItemsViewFull)
		tx.Fail(err)
		items = items[count:]
		return out
	})
}
