package link

import (
	"io"

	"spindle/internal/bufpool"
	"spindle/sdk/wire"
)

const chunkBytes = 256 << 10

// Fill sets frame's payload to the output of write; sizeHint estimates its length. A large payload is sent before the
// frame in chunks, which interleave with other senders' frames. If Fill succeeds, the caller must send the frame
// or call [Link.Drop].
func (l *Link) Fill(frame *wire.Frame, sizeHint int, write func(io.Writer) error) error {
	writer := &chunkWriter{link: l, frame: frame, sizeHint: sizeHint, chunk: bufpool.Get(min(sizeHint, chunkBytes))}
	if err := write(writer); err != nil {
		l.Drop(frame)
		return err
	}
	frame.Payload = writer.chunk
	if frame.Blob != 0 || isLarge(frame) {
		writer.flush()
		frame.Payload = nil
	}
	return nil
}

// Copy calls [Link.Fill] with a copy of frame's payload, so the caller may reuse the original buffer.
func (l *Link) Copy(frame *wire.Frame) {
	payload := frame.Payload
	_ = l.Fill(frame, len(payload), func(w io.Writer) error { // chunkWriter.Write never fails
		_, err := w.Write(payload)
		return err
	})
}

// Drop makes the receiver discard the chunks of a frame that will not be sent.
func (l *Link) Drop(frame *wire.Frame) {
	if frame.Blob != 0 {
		l.Send(&wire.Frame{Kind: wire.Kind_KIND_CANCEL, Blob: frame.Blob})
	}
}

// chunkWriter splits a payload into CHUNK frames.
type chunkWriter struct {
	link     *Link
	frame    *wire.Frame
	sizeHint int
	chunk    []byte
}

// Write blocks while the link's backlog is full. It never fails.
func (writer *chunkWriter) Write(data []byte) (int, error) {
	for remaining := data; len(remaining) > 0; {
		if len(writer.chunk) == chunkBytes {
			writer.flush()
			writer.chunk = bufpool.Get(chunkBytes)
		}
		n := min(len(remaining), chunkBytes-len(writer.chunk))
		writer.chunk = append(writer.chunk, remaining[:n]...)
		remaining = remaining[n:]
	}
	return len(data), nil
}

// flush queues the current chunk. The codec returns its buffer to the pool after writing it.
func (writer *chunkWriter) flush() {
	l := writer.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if writer.frame.Blob == 0 {
		l.lastBlobID++
		writer.frame.Blob = l.lastBlobID
	}
	l.waitForCapacity(chunkBytes)
	l.enqueueFrame(&wire.Frame{Kind: wire.Kind_KIND_CHUNK, Blob: writer.frame.Blob, Size: uint64(writer.sizeHint), Payload: writer.chunk})
}
