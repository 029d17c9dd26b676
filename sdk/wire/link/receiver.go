package link

import (
	"slices"

	"spindle/internal/bufpool"
	"spindle/sdk/wire"
)

// receiver holds the last received batch and the partially received chunked payloads.
type receiver struct {
	batch   wire.Batch
	blobs   map[uint64][]byte
	scratch []byte // reused to decode small frames
}

// growBlob extends the payload that chunk belongs to by size bytes, and returns those bytes for the caller to
// fill.
func (in *receiver) growBlob(chunk *wire.Frame, size int) []byte {
	blob, exists := in.blobs[chunk.Blob]
	if !exists {
		blob = bufpool.Get(int(min(chunk.Size, maxMessageBytes)))
	}
	in.blobs[chunk.Blob] = slices.Grow(blob, size)[:len(blob)+size]
	return in.blobs[chunk.Blob][len(blob):]
}

// hasPendingFrame reports whether an earlier frame of this batch must be applied to blob before a later chunk is.
func (in *receiver) hasPendingFrame(blob uint64) bool {
	return slices.ContainsFunc(in.batch.Frames, func(earlier *wire.Frame) bool {
		return earlier.Blob == blob && (earlier.Kind != wire.Kind_KIND_CHUNK || len(earlier.Payload) > 0)
	})
}

// assemblePayload applies frame to its blob, and reports whether frame is complete and ready to be handled.
func (in *receiver) assemblePayload(frame *wire.Frame) bool {
	switch {
	case frame.Kind == wire.Kind_KIND_CHUNK:
		copy(in.growBlob(frame, len(frame.Payload)), frame.Payload)
		return false
	case frame.Blob != 0:
		frame.Payload = in.blobs[frame.Blob]
		delete(in.blobs, frame.Blob)
	}
	return true
}
