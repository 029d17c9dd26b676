// Package tomldoc parses TOML into tables, merges them, and writes a changed table back into its original text.
package tomldoc

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// MaxDepth bounds the nesting of tables and arrays.
const MaxDepth = 64

var errTooDeep = fmt.Errorf("settings are nested more than %d levels deep", MaxDepth)

// Table holds string, int64, bool, [Float], [Datetime], []any and Table values. Tables share subtrees, so only the owner of a
// table may modify it.
type Table = map[string]any

// Float is a float in TOML syntax. It is stored as text, so that 1.0 differs from the integer 1 and NaN equals itself.
type Float string

// Datetime is a date or a time in TOML syntax.
type Datetime string

func newFloat(value float64) Float {
	text := strings.ToLower(strconv.FormatFloat(value, 'g', -1, 64))
	if magnitude := math.Abs(value); magnitude >= 1e-5 && magnitude < 1e16 {
		text = strconv.FormatFloat(value, 'f', -1, 64)
	}
	if !strings.ContainsAny(text, ".en") {
		text += ".0"
	}
	return Float(text)
}

// MarshalJSONTo writes NaN and infinities as null, because JSON cannot represent them.
func (f Float) MarshalJSONTo(enc *jsontext.Encoder) error {
	if strings.Contains(string(f), "n") {
		return enc.WriteToken(jsontext.Null)
	}
	return enc.WriteValue(jsontext.Value(f))
}

// Keys returns the sorted keys of table.
func Keys(table Table) []string { return slices.Sorted(maps.Keys(table)) }

// Get returns the value at a path, or nil.
func Get(table Table, path ...string) any {
	var value any = table
	for _, key := range path {
		parent, _ := value.(Table)
		value = parent[key]
	}
	return value
}

// Nest returns a table that contains only value, at the non-empty path.
func Nest(path []string, value any) Table {
	for _, key := range slices.Backward(path[1:]) {
		value = Table{key: value}
	}
	return Table{path[0]: value}
}

// Merge returns base with overlay applied. Tables are merged recursively; other values are replaced.
func Merge(base, overlay Table) Table {
	merged := Clone(base)
	MergeInto(merged, overlay)
	return merged
}

// MergeInto is [Merge] in place. The caller must own base.
func MergeInto(base, overlay Table) {
	for key, value := range overlay {
		overlayTable, isTable := value.(Table)
		if !isTable {
			base[key] = value
		} else if baseTable, ok := base[key].(Table); ok {
			MergeInto(baseTable, overlayTable)
		} else {
			base[key] = Clone(overlayTable)
		}
	}
}

// Clone copies every table that a key path can reach. Lists stay shared.
func Clone(table Table) Table {
	clone := make(Table, len(table))
	MergeInto(clone, table)
	return clone
}

// Equal reports whether two [Table] values are deeply equal.
func Equal(a, b any) bool {
	switch a := a.(type) {
	case Table:
		b, ok := b.(Table)
		return ok && maps.EqualFunc(a, b, Equal)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, Equal)
	}
	return a == b
}

// Set stores value at path in table, which the caller must own. A nil value deletes the key.
func Set(table Table, path []string, value any) error {
	for _, key := range path[:len(path)-1] {
		child, isTable := table[key].(Table)
		switch {
		case isTable:
		case value == nil:
			return nil
		case table[key] != nil:
			return errors.New("cannot set value on non-table parent")
		default:
			child = Table{}
			table[key] = child
		}
		table = child
	}
	if lastKey := path[len(path)-1]; value == nil {
		delete(table, lastKey)
	} else {
		table[lastKey] = value
	}
	return nil
}

// WalkLeaves calls visit with the path of each value that is neither a table nor a list. A list element's key is its index.
// The path is valid only during the call.
func WalkLeaves(value any, path []string, visit func(path []string)) {
	switch value := value.(type) {
	case Table:
		for key, child := range value {
			WalkLeaves(child, append(path, key), visit)
		}
	case []any:
		for i, child := range value {
			WalkLeaves(child, append(path, strconv.Itoa(i)), visit)
		}
	default:
		visit(path)
	}
}
