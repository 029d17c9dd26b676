// Package paging splits a list into pages whose cursor is a decimal offset.
package paging

import (
	"strconv"

	"spindle/sdk/protocol"
)

// KindInvalidCursor is the kind of every error of [Page].
const KindInvalidCursor = "invalidCursor"

// Page returns up to limit items starting at cursor, and the cursor of the next page or nil. A nil limit means all
// items, and a limit below 1 is treated as 1. noun is the plural that names the items in an error message.
func Page[T any](items []T, cursor *string, limit *int64, noun string) ([]T, *string, error) {
	start := 0
	if cursor != nil {
		var err error
		start, err = strconv.Atoi(*cursor)
		if err != nil || start < 0 {
			return nil, nil, protocol.InvalidRequest(KindInvalidCursor, "invalid cursor: %s", *cursor)
		}
	}
	if start > len(items) {
		return nil, nil, protocol.InvalidRequest(KindInvalidCursor, "cursor %d exceeds total %s %d", start, noun, len(items))
	}
	if limit == nil || max(*limit, 1) >= int64(len(items)-start) {
		return items[start:], nil, nil
	}
	end := start + int(max(*limit, 1))
	return items[start:end:end], new(strconv.Itoa(end)), nil
}
