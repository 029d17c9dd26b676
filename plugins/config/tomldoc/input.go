package tomldoc

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"spindle/sdk/protocol"
)

// SplitPath splits a key path at its dots. A segment may be in double quotes, in which a backslash escapes the next character.
func SplitPath(text string) ([]string, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("keyPath must not be empty")
	}
	var path []string
	for hasMore := true; hasMore; {
		var segment string
		if strings.HasPrefix(text, `"`) {
			var isClosed bool
			segment, text, isClosed = unquoteSegment(text)
			if !isClosed {
				return nil, errors.New("unterminated quoted keyPath segment")
			}
			text, hasMore = strings.CutPrefix(text, ".")
			if !hasMore && text != "" {
				return nil, errors.New("invalid quoted keyPath segment")
			}
		} else {
			segment, text, hasMore = strings.Cut(text, ".")
		}
		if segment == "" {
			return nil, errors.New("keyPath segments must not be empty")
		}
		path = append(path, segment)
		if len(path) > MaxDepth {
			return nil, errTooDeep
		}
	}
	return path, nil
}

func unquoteSegment(text string) (segment, rest string, isClosed bool) {
	var content []byte
	for i := 1; i < len(text); i++ {
		if text[i] == '"' {
			return string(content), text[i+1:], true
		}
		if text[i] == '\\' && i+1 < len(text) {
			i++
		}
		content = append(content, text[i])
	}
	return "", "", false
}

// NullPolicy selects how [FromJSON] handles a null inside a table or a list.
type NullPolicy bool

// TOML has no null, so one is either dropped or rejected.
const (
	DropNulls   NullPolicy = true
	RejectNulls NullPolicy = false
)

// FromJSON converts raw to a [Table] value. A top-level null gives nil.
func FromJSON(raw protocol.Raw, nulls NullPolicy) (any, error) {
	if protocol.IsNull(raw) {
		return nil, nil
	}
	return readJSON(jsontext.NewDecoder(bytes.NewBuffer(raw), protocol.Lenient), nulls)
}

func readJSON(dec *jsontext.Decoder, nulls NullPolicy) (any, error) {
	if dec.StackDepth() > MaxDepth {
		return nil, errTooDeep
	}
	token, err := dec.ReadToken()
	if err != nil {
		return nil, err
	}
	switch token.Kind() {
	case '{', '[':
		return readContainer(dec, token.Kind() == '{', nulls)
	case '"':
		return token.String(), nil
	case '0':
		return parseNumber(token.String())
	case 't', 'f':
		return token.Bool(), nil
	}
	if nulls == RejectNulls {
		return nil, fmt.Errorf("TOML cannot hold the null at %s", dec.StackPointer())
	}
	return nil, nil
}

func readContainer(dec *jsontext.Decoder, isTable bool, nulls NullPolicy) (any, error) {
	table, list := Table{}, []any{}
	for dec.PeekKind() != '}' && dec.PeekKind() != ']' {
		var key string
		if isTable {
			name, err := dec.ReadToken()
			if err != nil {
				return nil, err
			}
			key = name.String()
		}
		value, err := readJSON(dec, nulls)
		switch {
		case err != nil:
			return nil, err
		case value == nil:
		case isTable:
			table[key] = value
		default:
			list = append(list, value)
		}
	}
	_, err := dec.ReadToken()
	if isTable {
		return table, err
	}
	return list, err
}

func parseNumber(text string) (any, error) {
	if !strings.ContainsAny(text, ".eE") {
		return strconv.ParseInt(text, 10, 64)
	}
	value, err := strconv.ParseFloat(text, 64)
	return newFloat(value), err
}
