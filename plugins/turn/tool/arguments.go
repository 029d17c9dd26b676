package tool

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"

	"spindle/plugins/turn/history"
	"spindle/sdk/protocol"
)

// maxArgumentDepth limits the nesting of a call's arguments, so that clients can parse the items that contain them.
const maxArgumentDepth = 100

var errInvalidArguments = errors.New("failed to parse function arguments")

// NewArgumentError returns the error for a call with invalid arguments. The dispatcher appends the tool's schema to it.
func NewArgumentError(format string, values ...any) error {
	return fmt.Errorf("%w: %w", errInvalidArguments, fmt.Errorf(format, values...))
}

// parseArguments returns the arguments of item as a compact JSON object, coerced
// by schema. The text of a custom tool call becomes the `input` member.
func parseArguments(item history.Item, schema protocol.Raw) (protocol.Raw, error) {
	if item.Type == history.TypeCustomToolCall {
		return protocol.MustMarshal(map[string]string{"input": item.Input}), nil
	}
	arguments := protocol.Raw(cmp.Or(strings.TrimSpace(protocol.Text(item.Arguments)), "{}"))
	if err := arguments.Compact(protocol.Lenient); err != nil {
		return nil, NewArgumentError("%w", err)
	}
	arguments = coerceValue(arguments, schema)
	if arguments.Kind() != '{' {
		return nil, NewArgumentError("expected a JSON object")
	}
	return arguments, checkDepth(arguments)
}

// checkDepth applies maxArgumentDepth to value, which must be valid JSON.
func checkDepth(value protocol.Raw) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(value), protocol.Lenient)
	for decoder.StackDepth() <= maxArgumentDepth {
		if _, err := decoder.ReadToken(); err != nil {
			return nil // io.EOF
		}
	}
	return NewArgumentError("they are nested more than %d levels deep", maxArgumentDepth)
}

// describeDecodeError restates a type mismatch in the terms of schema, since the model does not know the Go types.
func describeDecodeError(err error, schema protocol.Raw) error {
	mismatch, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return NewArgumentError("%w", err)
	}
	var path []string
	for name := range mismatch.JSONPointer.Tokens() {
		path = append(path, name)
		if items := protocol.Member(schema, "items"); items != nil {
			schema = items
		} else {
			schema = protocol.Member(protocol.Member(schema, "properties"), name)
		}
	}
	expectedType := protocol.Text(protocol.Member(schema, "type"))
	if expectedType == "" {
		return NewArgumentError("field `%s` has an invalid value; omit it", strings.Join(path, "."))
	}
	return NewArgumentError("field `%s` must be of type %s", strings.Join(path, "."), expectedType)
}
