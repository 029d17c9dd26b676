package link

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"spindle/internal/bufpool"
	"spindle/sdk/wire"
)

const (
	// largePayloadBytes is the size from which the codec avoids copying a payload.
	largePayloadBytes = bufpool.MinPooledBytes

	framesField  = 1 // the protobuf field number of Batch.frames
	payloadField = 4 // the protobuf field number of Frame.payload
)

// codec encodes and decodes standard protobuf. Unlike gRPC's default codec, it uses no reflection for a batch,
// does not copy a large payload when sending, and copies it once, to its final buffer, when receiving.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(grpcproto.Name)} }

func isLarge(frame *wire.Frame) bool { return len(frame.Payload) >= largePayloadBytes }

func (c codec) Marshal(message any) (buffers mem.BufferSlice, err error) {
	batch, ok := message.(*wire.Batch)
	if !ok {
		return c.CodecV2.Marshal(message)
	}
	// Protobuf decodes concatenated batches as one batch.
	for frames := batch.Frames; len(frames) > 0 && err == nil; {
		smallFrameCount := slices.IndexFunc(frames, isLarge)
		if smallFrameCount == 0 {
			buffers, err = appendLargeFrame(buffers, frames[0])
			frames = frames[1:]
			continue
		}
		if smallFrameCount < 0 {
			smallFrameCount = len(frames)
		}
		buffers, err = appendSmallFrames(buffers, &wire.Batch{Frames: frames[:smallFrameCount]})
		frames = frames[smallFrameCount:]
	}
	return buffers, err
}

func appendSmallFrames(buffers mem.BufferSlice, batch *wire.Batch) (mem.BufferSlice, error) {
	size := batch.SizeVT()
	data := bufpool.Get(size)[:size]
	_, err := batch.MarshalToSizedBufferVT(data)
	return append(buffers, mem.NewBuffer(&data, bufferPool{})), err
}

// appendLargeFrame encodes the payload after the frame's other fields.
func appendLargeFrame(buffers mem.BufferSlice, frame *wire.Frame) (mem.BufferSlice, error) {
	size, payload := frame.SizeVT(), frame.Payload
	frame.Payload = nil
	otherFields, err := frame.MarshalVT()
	frame.Payload = payload
	header := append(appendFieldHeader(nil, framesField, size), otherFields...)
	return append(buffers, mem.SliceBuffer(appendFieldHeader(header, payloadField, len(payload))), wrapPayload(frame)), err
}

func appendFieldHeader(data []byte, field protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(data, field, protowire.BytesType), uint64(size))
}

// wrapPayload passes a payload to gRPC without copying. The link owns a chunk's payload, so gRPC may return it to
// the pool.
func wrapPayload(frame *wire.Frame) mem.Buffer {
	if frame.Kind == wire.Kind_KIND_CHUNK {
		return mem.NewBuffer(new(frame.Payload), bufferPool{})
	}
	return mem.SliceBuffer(frame.Payload)
}

type bufferPool struct{ mem.NopBufferPool }

func (bufferPool) Put(buffer *[]byte) { bufpool.Put(*buffer) }

func (c codec) Unmarshal(data mem.BufferSlice, message any) error {
	incoming, ok := message.(*receiver)
	if !ok {
		return c.CodecV2.Unmarshal(data, message)
	}
	incoming.batch.Frames = incoming.batch.Frames[:0]
	if len(data) == 1 && data.Len() < largePayloadBytes {
		return incoming.batch.UnmarshalVT(data[0].ReadOnlyData())
	}
	reader := data.Reader()
	defer reader.Close()
	return readFields(reader, 0, framesField, func(_ []byte, size int) error {
		frame, err := incoming.readFrame(reader, size)
		incoming.batch.Frames = append(incoming.batch.Frames, frame)
		return err
	}, nil)
}

func (in *receiver) readFrame(reader *mem.Reader, size int) (*wire.Frame, error) {
	frame := &wire.Frame{}
	if size < largePayloadBytes {
		in.scratch = slices.Grow(in.scratch[:0], size)[:size]
		_, err := io.ReadFull(reader, in.scratch)
		return frame, cmp.Or(err, frame.UnmarshalVT(in.scratch))
	}
	return frame, readFields(reader, reader.Remaining()-size, payloadField, func(precedingFields []byte, size int) error {
		if err := frame.UnmarshalVT(precedingFields); err != nil {
			return err
		}
		var destination []byte
		if frame.Kind == wire.Kind_KIND_CHUNK && frame.Blob != 0 && !in.hasPendingFrame(frame.Blob) {
			destination = in.growBlob(frame, size)
		} else {
			destination = bufpool.Get(size)[:size]
			frame.Payload = destination
		}
		_, err := io.ReadFull(reader, destination)
		return err
	}, frame.UnmarshalVT)
}

// readFields reads one message, which ends when reader has end bytes remaining. For each occurrence of field it
// calls readValue, which must consume the value, with the encoded fields that preceded it. It passes the encoded
// fields after the last occurrence to decodeTrailing, unless that is nil.
func readFields(
	reader *mem.Reader, end int, field protowire.Number,
	readValue func(precedingFields []byte, size int) error, decodeTrailing func([]byte) error,
) error {
	var otherFields []byte
	for reader.Remaining() > end {
		tag, err := binary.ReadUvarint(reader)
		if err != nil {
			return err
		}
		value, err := binary.ReadUvarint(reader)
		if err != nil {
			return err
		}
		switch number, kind := protowire.DecodeTag(tag); {
		case kind == protowire.VarintType:
			otherFields = protowire.AppendVarint(protowire.AppendVarint(otherFields, tag), value)
		case kind != protowire.BytesType || value > uint64(max(0, reader.Remaining()-end)):
			err = fmt.Errorf("malformed frame: field %d has wire type %d and length %d", number, kind, value)
		case number == field:
			err = readValue(otherFields, int(value))
			otherFields = otherFields[:0]
		default:
			otherFields = append(protowire.AppendVarint(protowire.AppendVarint(otherFields, tag), value), make([]byte, value)...)
			_, err = io.ReadFull(reader, otherFields[len(otherFields)-int(value):])
		}
		if err != nil {
			return err
		}
	}
	if decodeTrailing == nil {
		return nil
	}
	return decodeTrailing(otherFields)
}
