package protocol

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"

	"spindle/internal/jsonscan"
)

// Members calls visit with each member of a JSON object, without decoding or
// copying the values, until it returns false. Members before a syntax error
// are still visited.
func Members(object []byte, visit func(name []byte, value Raw) bool) error {
	if Raw(object).Kind() != '{' {
		return errors.New("expected a JSON object")
	}
	isValid := jsonscan.Walk(object, func(name, value []byte) bool { return visit(unquote(name), value) })
	if isValid {
		return nil
	}
	if _, err := jsontext.NewDecoder(bytes.NewBuffer(object), Lenient).ReadValue(); err != nil {
		return err
	}
	return errors.New("unexpected text after the JSON object")
}

// ReplaceMembers returns object with each member's value replaced by the result of replace.
func ReplaceMembers(object Raw, replace func(name []byte, value Raw) Raw) (Raw, error) {
	segments := [][]byte{[]byte("{")}
	var changed bool
	err := Members(object, func(name []byte, value Raw) bool {
		if len(segments) > 1 {
			segments = append(segments, []byte(","))
		}
		quoted, _ := jsontext.AppendQuote(nil, name) // invalid UTF-8 is replaced
		replaced := replace(name, value)
		segments = append(segments, append(quoted, ':'), replaced)
		changed = changed || !bytes.Equal(replaced, value)
		return true
	})
	if err != nil || !changed {
		return object, err
	}
	return bytes.Join(append(segments, []byte("}")), nil), nil
}

// Member returns one member of a JSON object, or nil.
func Member(object []byte, name string) Raw {
	var found Raw
	_ = Members(object, func(key []byte, value Raw) bool { // a value that is not an object has no members
		if string(key) == name {
			found = value
		}
		return found == nil
	})
	return found
}

// Text returns the content of a JSON string, or "" for any other value.
func Text(value Raw) string {
	if value.Kind() != '"' {
		return ""
	}
	return string(unquote(value))
}

func unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	text, _ := jsontext.AppendUnquote(nil, quoted) // an invalid character is replaced
	return text
}
