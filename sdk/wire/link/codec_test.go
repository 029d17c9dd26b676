package link

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"spindle/internal/assert"
	"spindle/sdk/wire"
)

// Plugins in other languages use a standard protobuf codec.
func TestCodec_PropertyMatchesProtobuf(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		expected := &wire.Batch{}
		for range random.IntN(6) {
			expected.Frames = append(expected.Frames, &wire.Frame{
				Kind: wire.Kind_KIND_CALL, Id: random.Uint64(), Method: "é", Topic: "topic", Client: &wire.Client{Name: "name"},
				Payload: bytes.Repeat([]byte{byte(seed)}, []int{0, 9, largePayloadBytes, 3 * largePayloadBytes}[random.IntN(4)]),
			})
		}
		encoded, err := newCodec().Marshal(expected)
		actual := &wire.Batch{}
		assert.NoError(t, err)
		err = proto.Unmarshal(encoded.Materialize(), actual)
		if err != nil || !proto.Equal(actual, expected) {
			t.Fatalf("seed %d: protobuf decoded the codec's output incorrectly (%v)", seed, err)
		}
		reference, err := proto.Marshal(expected)
		assert.NoError(t, err)
		for _, data := range [][]byte{reference, encoded.Materialize()} {
			var buffers mem.BufferSlice
			for buffer := range slices.Chunk(data, 1+random.IntN(20_000)) {
				buffers = append(buffers, mem.SliceBuffer(buffer))
			}
			incoming := &receiver{}
			if err := newCodec().Unmarshal(buffers, incoming); err != nil || !proto.Equal(&incoming.batch, expected) {
				t.Fatalf("seed %d: the codec decoded a batch incorrectly (%v)", seed, err)
			}
			if len(data) == 0 {
				continue
			}
			if err := newCodec().Unmarshal(mem.BufferSlice{mem.SliceBuffer(data[:len(data)-1])}, incoming); err == nil {
				t.Fatalf("seed %d: the codec accepted a truncated batch", seed)
			}
		}
	}
}

// A plugin in another language may split a payload at any offset and reuse a blob number.
func TestCodec_PropertyChunksStayInOrder(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		batch, expected := &wire.Batch{}, make([][]byte, 2)
		for i := range expected {
			for range 1 + random.IntN(4) {
				chunk := bytes.Repeat([]byte{byte(len(batch.Frames))}, []int{9, largePayloadBytes}[random.IntN(2)])
				batch.Frames = append(batch.Frames, &wire.Frame{Kind: wire.Kind_KIND_CHUNK, Blob: 1, Payload: chunk})
				expected[i] = append(expected[i], chunk...)
			}
			batch.Frames = append(batch.Frames, &wire.Frame{Kind: wire.Kind_KIND_REPLY, Blob: 1})
		}
		data, err := newCodec().Marshal(batch)
		incoming := &receiver{blobs: map[uint64][]byte{}}
		assert.NoError(t, err)
		assert.NoError(t, newCodec().Unmarshal(data, incoming))
		var actual [][]byte
		for _, frame := range incoming.batch.Frames {
			isComplete := incoming.assemblePayload(frame)
			if isComplete {
				actual = append(actual, frame.Payload)
			}
		}
		if !slices.EqualFunc(actual, expected, bytes.Equal) {
			t.Fatalf("seed %d: the chunks were assembled out of order", seed)
		}
	}
}
