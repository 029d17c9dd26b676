package client

import (
	"context"
	"io"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"spindle/internal/assert"
)

// silentTransport delivers nothing until it is closed.
type silentTransport struct {
	closed   chan struct{}
	writeErr error
}

func (t silentTransport) Write([]byte) error { return t.writeErr }

func (t silentTransport) Read() ([]byte, error) {
	<-t.closed
	return nil, io.EOF
}

func (t silentTransport) Close() error {
	close(t.closed)
	return nil
}

func TestClient_AbandonedCallLeavesNoEntry(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for writeErr, expected := range map[error]error{nil: context.Canceled, io.ErrClosedPipe: ErrClosed} {
		c := New(silentTransport{closed: make(chan struct{}), writeErr: writeErr}, nil)
		_, err := c.CallJSON(cancelled, "thread/list", nil)
		assert.Equal(t, "error", err, expected, cmpopts.EquateErrors())
		assert.Equal(t, "pending replies", len(c.pendingReplies), 0)
		assert.NoError(t, c.Close())
	}
}
