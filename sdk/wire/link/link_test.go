package link

import (
	"io"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/wire"
)

// sendOnlyStream passes sent batches to a channel and never receives.
type sendOnlyStream struct {
	batches chan *wire.Batch
	closed  <-chan struct{}
}

func (o sendOnlyStream) SendMsg(batch any) error {
	o.batches <- batch.(*wire.Batch)
	return nil
}

func (o sendOnlyStream) RecvMsg(any) error {
	<-o.closed
	return io.EOF
}

func TestFill_FailureDiscardsChunks(t *testing.T) {
	l, stream := New(), sendOnlyStream{make(chan *wire.Batch), t.Context().Done()}
	go func() { _ = l.Run(stream, func(*wire.Frame) {}) }()
	go func() {
		_ = l.Fill(&wire.Frame{}, 0, func(w io.Writer) error {
			_, _ = w.Write(make([]byte, 3*chunkBytes))
			return io.ErrUnexpectedEOF
		})
	}()
	incoming := &receiver{blobs: map[uint64][]byte{}}
	for complete := false; !complete; {
		for _, frame := range (<-stream.batches).Frames {
			complete = incoming.assemblePayload(frame)
		}
	}
	assert.Equal(t, "partial payloads in the receiver", len(incoming.blobs), 0)
}

// A process can exit between any two batches.
func TestSendWait_FramesShareOneBatch(t *testing.T) {
	const groupCount, groupSize = 200, 3
	l, stream := New(), sendOnlyStream{make(chan *wire.Batch), t.Context().Done()}
	go func() { _ = l.Run(stream, func(*wire.Frame) {}) }()
	for group := range groupCount {
		go l.SendWait(&wire.Frame{}, &wire.Frame{Payload: make([]byte, group%4*chunkBytes)}, &wire.Frame{})
	}
	for frameCount := 0; frameCount < groupCount*groupSize; {
		for _, frame := range (<-stream.batches).Frames {
			if frame.Kind != wire.Kind_KIND_CHUNK {
				frameCount++
			}
		}
		if frameCount%groupSize != 0 {
			t.Fatalf("a batch ended after %d frames, within a group", frameCount)
		}
	}
}
