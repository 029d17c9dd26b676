// Package transport exchanges whole messages between the host and its clients, over stdio or as WebSocket frames
// on a TCP or unix socket.
package transport

import (
	"errors"

	"spindle/core/envelope"
)

// ErrTooLarge is returned with the prefix of a message that exceeds the limit. The rest has been discarded, and
// the caller can continue to read.
var ErrTooLarge = errors.New("the message is too large")

// oversizePrefixBytes is the length of the prefix returned with [ErrTooLarge], in which the host looks for the request id.
const oversizePrefixBytes = 4 << 10

// Conn is one client. One goroutine reads it and another writes it.
type Conn interface {
	Read() ([]byte, error)
	Write(batch []envelope.Outgoing) error
	Close()
}
