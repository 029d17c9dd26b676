package envelope

import (
	"encoding/json/jsontext"
	"strconv"

	"spindle/sdk/protocol"
)

// Outgoing is a message to a client: a response if it has only an ID, a
// notification if it has only a Method, and a request if it has both.
type Outgoing struct {
	ID          protocol.Raw
	Method      string
	Payload     protocol.Raw // params, a result or an error
	Failed      bool
	EmittedAtMs int64

	// OwnsPayload is true if no other reference to Payload exists, so its buffer can be reused after the write.
	OwnsPayload bool
}

// overheadBytes is the approximate size of the envelope.
const overheadBytes = 96

// Size returns the approximate encoded size in bytes.
func (m *Outgoing) Size() int { return len(m.ID) + len(m.Payload) + overheadBytes }

// AppendPrefix appends the part of the envelope that precedes the payload.
func (m *Outgoing) AppendPrefix(dst []byte) []byte {
	dst = append(dst, '{')
	if m.ID != nil {
		dst = append(append(append(dst, `"id":`...), m.ID...), ',')
	}
	switch {
	case m.Method != "":
		dst, _ = jsontext.AppendQuote(append(dst, `"method":`...), m.Method) // invalid UTF-8 is replaced
		return append(dst, `,"params":`...)
	case m.Failed:
		return append(dst, `"error":`...)
	}
	return append(dst, `"result":`...)
}

// AppendSuffix appends the part of the envelope that follows the payload.
func (m *Outgoing) AppendSuffix(dst []byte) []byte {
	if m.ID == nil {
		dst = strconv.AppendInt(append(dst, `,"emittedAtMs":`...), m.EmittedAtMs, 10)
	}
	return append(dst, '}')
}

// Append appends the whole message.
func (m *Outgoing) Append(dst []byte) []byte {
	return m.AppendSuffix(append(m.AppendPrefix(dst), m.Payload...))
}
