package model_test

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp/cmpopts"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/model/anthropic"
	"spindle/plugins/turn/model/chat"
	"spindle/plugins/turn/model/responses"
	"spindle/sdk/protocol"
)

const minBufferSize = 16

func TestSSE_Framing(t *testing.T) {
	t.Parallel()
	longData := strings.Repeat("x", 100_000)
	stream := "\uFEFFdata: a\r\n\r\n: ping\n\nevent: e\ndata:b\ndata:  c\nid: 1\n\n\ndata: " + longData + "\n\ndata: last\n"
	events, err := model.ReadAllEvents(strings.NewReader(stream), minBufferSize)
	assert.Equal(t, "error", err, io.EOF, cmpopts.EquateErrors())
	assert.Equal(t, "events", events, []string{"a", "b\n c", longData, "last"})
}

func TestSSE_IncompleteLineIsDiscarded(t *testing.T) {
	t.Parallel()
	events, _ := model.ReadAllEvents(strings.NewReader("data: truncat"), minBufferSize)
	assert.Equal(t, "events", events, nil)
}

func TestSSE_OversizedEvent(t *testing.T) {
	t.Parallel()
	_, err := model.ReadAllEvents(strings.NewReader(strings.Repeat("x", model.MaxEventBytes+2<<20)), 1<<20)
	assert.Equal(t, "error", err, model.ErrEventTooLarge, cmpopts.EquateErrors())
}

// newEventChecker returns a consumer that checks the invariants of [model.Event].
func newEventChecker(t *testing.T) func(model.Event) {
	isStarted := map[string]bool{}
	return func(event model.Event) {
		isStarted[event.ItemID] = isStarted[event.ItemID] || event.Kind == model.ItemAdded
		hasItem := event.Kind == model.ItemAdded || event.Kind == model.ItemDone
		if event.ItemID == "" || hasItem && !event.Item.IsValid(protocol.Lenient) || !hasItem && !isStarted[event.ItemID] {
			t.Errorf("event violates an invariant: %+v", event)
		}
	}
}

func FuzzEventStream(f *testing.F) {
	f.Add(`data: {"type":"response.output_text.delta","delta":"a"}` + "\r\n\r\n" +
		`data: {"type":"response.output_item.done","item":{"type":"message"}}` + "\n\n")
	f.Add(`data: {"choices":[{"delta":{"content":"a","tool_calls":[{"index":1}]}}]}` + "\n\ndata: [DONE]\n\n")
	f.Add("event: e\n" + `data: {"type":"content_block_start",` + "\n" +
		`data: "content_block":{"type":"thinking","thinking":"a"}}` + "\n\n" + `data: {"type":"message_stop"}` + "\n\n")
	f.Fuzz(func(t *testing.T, stream string) {
		events, _ := model.ReadAllEvents(strings.NewReader(stream), minBufferSize)
		bytewiseEvents, _ := model.ReadAllEvents(iotest.OneByteReader(strings.NewReader(stream)), minBufferSize)
		assert.Equal(t, "events read byte by byte", bytewiseEvents, events)
		for _, codec := range []model.Codec{responses.Codec{}, chat.Codec{}, anthropic.Codec{}} {
			decoder := codec.NewDecoder(model.NewOutput(newEventChecker(t)))
			for _, data := range events {
				isLast, err := decoder.DecodeEvent([]byte(data))
				if isLast || err != nil {
					break
				}
			}
			_, _ = decoder.Finish() // any result is valid for arbitrary input
		}
	})
}
