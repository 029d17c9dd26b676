package tomldoc

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pelletier/go-toml/v2"
)

const (
	// maxKeys limits the keys in a document, because decoding time is quadratic in a table's key count.
	maxKeys = 20_000

	// minCachedBytes is the size below which a document decodes too quickly to be worth caching.
	minCachedBytes = 2 << 10
)

// Position is a 1-based line and column. The zero value means unknown.
type Position struct{ Line, Column int }

// document is a text and the decoder's result for it. It is immutable.
type document struct {
	text  []byte
	table Table
}

// cachedDocument is the last large document. That is usually the user's config.toml, which every write and every stack parses.
var cachedDocument atomic.Pointer[document]

// Parse decodes text into a table that the caller owns. On a syntax error it also returns the position.
func Parse(text []byte) (Table, Position, error) {
	decoded := cachedDocument.Load()
	if decoded == nil || !bytes.Equal(decoded.text, text) {
		table, position, err := decode(text)
		if err != nil {
			return nil, position, err
		}
		decoded = &document{bytes.Clone(text), table}
		if len(text) >= minCachedBytes {
			cachedDocument.Store(decoded)
		}
	}
	table, err := normalizeValue(decoded.table, 0)
	if err != nil {
		return nil, Position{}, err
	}
	return table.(Table), Position{}, nil
}

func decode(text []byte) (Table, Position, error) {
	// Every key is followed by one of these bytes, and counting them is faster than parsing.
	keyCountBound := bytes.Count(text, []byte("=")) + bytes.Count(text, []byte(".")) + bytes.Count(text, []byte("]"))
	if keyCountBound > maxKeys && countKeys(text) > maxKeys {
		return nil, Position{}, fmt.Errorf("there are more than %d keys", maxKeys)
	}
	table := Table{}
	if err := toml.Unmarshal(text, &table); err != nil {
		var position Position
		if syntaxErr, ok := errors.AsType[*toml.DecodeError](err); ok {
			position.Line, position.Column = syntaxErr.Position()
		}
		return nil, position, errors.New(strings.TrimPrefix(err.Error(), "toml: "))
	}
	return table, Position{}, nil
}

// normalizeValue returns a deep copy of a decoded value, converted to the types that a [Table] holds.
func normalizeValue(value any, depth int) (_ any, err error) {
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	switch value := value.(type) {
	case Table:
		table := make(Table, len(value))
		for key, child := range value {
			table[key], err = normalizeValue(child, depth+1)
			if err != nil {
				return nil, err
			}
		}
		return table, nil
	case []any:
		list := make([]any, len(value))
		for i, child := range value {
			list[i], err = normalizeValue(child, depth+1)
			if err != nil {
				return nil, err
			}
		}
		return list, nil
	case float64:
		return newFloat(value), nil
	case time.Time:
		return Datetime(value.Format(time.RFC3339Nano)), nil
	case fmt.Stringer: // the local dates and times
		return Datetime(value.String()), nil
	}
	return value, nil
}
