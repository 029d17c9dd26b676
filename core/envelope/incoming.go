// Package envelope parses and formats the JSON-RPC envelope of a message. It never decodes or encodes a payload.
package envelope

import (
	"bytes"
	"errors"
	"strconv"
	"unicode/utf8"

	"spindle/sdk/protocol"
)

// Incoming is a message from a client. If ParseError is set, it has the fields that were read before the error.
type Incoming struct {
	ID     protocol.Raw // safe to echo in a reply; nil if absent
	Method string
	Params protocol.Raw
	Trace  string // a W3C traceparent

	// Result or Error is set in a response to a server request.
	Result, Error protocol.Raw

	// Line is the whole message. Params, Result and Error alias it.
	Line []byte

	// ParseError is set if the message is malformed.
	ParseError error
}

// IsResponse reports whether the message is a response to a server request.
func (m *Incoming) IsResponse() bool { return m.Method == "" && (m.Result != nil || m.Error != nil) }

// Parse splits line into its envelope fields. It skips a byte order mark and replaces invalid UTF-8.
func Parse(line []byte) Incoming {
	line = bytes.TrimPrefix(line, []byte("\uFEFF"))
	if !utf8.Valid(line) {
		line = bytes.ToValidUTF8(line, []byte("\uFFFD"))
	}
	m := Incoming{Line: line}
	var idErr error
	m.ParseError = protocol.Members(line, func(name []byte, value protocol.Raw) bool {
		switch string(name) {
		case "id":
			m.ID, idErr = parseID(value)
		case "method":
			m.Method = protocol.Text(value)
		case "params":
			m.Params = value
		case "result":
			m.Result = value
		case "error":
			if !protocol.IsNull(value) {
				m.Error = value
			}
		case "trace":
			m.Trace = protocol.Text(protocol.Member(value, "traceparent"))
		}
		return true
	})
	switch {
	case m.ParseError != nil:
	case idErr != nil:
		m.ParseError = idErr
	case m.Method == "" && !m.IsResponse():
		m.ParseError = errors.New("`method` must be a string that is not empty")
	}
	return m
}

// parseID validates a request id and returns a copy of it, so that the id does not retain a large message in memory.
func parseID(value protocol.Raw) (protocol.Raw, error) {
	switch value.Kind() {
	case '"':
		return protocol.Marshal(protocol.Text(value))
	case '0':
		if _, err := strconv.ParseInt(string(value), 10, 64); err != nil {
			return value.Clone(), errors.New("`id` must be a string or a 64-bit integer")
		}
		return value.Clone(), nil
	}
	return nil, nil
}
