// Package request validates the parameters of the thread plugin's methods, and builds the errors that clients receive.
package request

import (
	"bytes"
	"strings"
	"uuid"

	"spindle/sdk/paging"
	"spindle/sdk/protocol"
)

// The labels by which [ParseID] names a malformed id.
const (
	ThreadLabel  = "thread"
	SessionLabel = "session"
)

// ParseID returns id in the canonical form that the store uses.
func ParseID(label, id string) (string, error) {
	parsed, err := uuid.Parse(id)
	if err != nil {
		return "", protocol.InvalidRequest("invalidThreadId", "invalid %s id: %v", label, err)
	}
	return parsed.String(), nil
}

// CanonicalizeID replaces *id with its canonical form. id may be nil.
func CanonicalizeID(id *string) (err error) {
	if id != nil {
		*id, err = ParseID(ThreadLabel, *id)
	}
	return err
}

// TrimText returns text without surrounding whitespace. It fails with newError, naming label, if the result is empty or
// exceeds maxBytes.
func TrimText(label, text string, maxBytes int, newError func(string, ...any) error) (string, error) {
	text = strings.TrimSpace(text)
	switch {
	case text == "":
		return "", newError("%s must not be empty", label)
	case len(text) > maxBytes:
		return "", newError("%s must not exceed %d bytes", label, maxBytes)
	}
	return text, nil
}

// IsSameJSON reports whether a and b have the same JSON encoding.
func IsSameJSON(a, b any) bool {
	left, leftErr := protocol.Marshal(a)
	right, rightErr := protocol.Marshal(b)
	return leftErr == nil && rightErr == nil && bytes.Equal(left, right)
}

const defaultPageSize = 25

// MaxPageSize is the largest number of results in one page.
const MaxPageSize = 100

// ClampPageSize returns limit, restricted to 1 through MaxPageSize, or the default size if limit is nil.
func ClampPageSize(limit *int64) int {
	if limit == nil {
		return defaultPageSize
	}
	return int(min(max(*limit, 1), MaxPageSize))
}

// IsAscending reports whether direction is ascending, or returns byDefault if direction is nil.
func IsAscending(direction *protocol.SortDirection, byDefault bool) bool {
	if direction == nil {
		return byDefault
	}
	return *direction == protocol.SortDirectionAsc
}

// Paginate returns one page of a list that is small enough to read completely.
func Paginate[T any](all []T, cursor *string, limit *int64, label string) ([]T, *string, error) {
	return paging.Page(all, cursor, new(int64(ClampPageSize(limit))), label)
}
