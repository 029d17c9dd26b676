package paging

import (
	"math"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
)

func TestPage_PagesConcatenateToList(t *testing.T) {
	for size := range 6 {
		items := []int{1, 2, 3, 4, 5}[:size]
		for _, limit := range []int64{0, 1, 2, 5, math.MaxInt64} {
			concatenated := []int{}
			for cursor := new("0"); cursor != nil; {
				page, next, err := Page(items, cursor, &limit, "numbers")
				assert.NoError(t, err)
				if int64(len(page)) > max(limit, 1) {
					t.Fatalf("page %v exceeds limit %d", page, limit)
				}
				concatenated = append(concatenated, page...)
				cursor = next
			}
			assert.Equal(t, "items", concatenated, items)
		}
	}
}

func TestPage_InvalidCursor(t *testing.T) {
	messages := map[string]string{"x": "invalid cursor: x", "-1": "invalid cursor: -1", "2": "cursor 2 exceeds total numbers 1"}
	for cursor, expected := range messages {
		_, _, err := Page([]int{1}, &cursor, nil, "numbers")
		if !protocol.HasKind(err, KindInvalidCursor) {
			t.Fatalf("cursor %s: error %v, expected kind %s", cursor, err, KindInvalidCursor)
		}
		assert.Equal(t, "message", err.Error(), expected)
	}
}
