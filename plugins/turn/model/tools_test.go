package model_test

import (
	"fmt"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func TestTools_ChangeInvalidatesCache(t *testing.T) {
	for _, wire := range wireAPIs {
		f := newFixture(t, wire, replyOK(wire))
		for _, name := range []string{"before", "after"} {
			f.request.Tools = []model.Tool{{Name: "a", Parameters: protocol.Raw(`{"properties":{"` + name + `":{}}}`)}}
			f.mustStream()
			assert.Contains(t, f.getLastBody(), name)
		}
	}
}

func BenchmarkStream_100Tools(b *testing.B) {
	f := newFixture(b, services.WireResponses, replyOK(services.WireResponses))
	schema := protocol.Raw(`{"type":"object","properties":{"a":{"type":"string","description":"` + strings.Repeat("word ", 40) +
		`"},"b":{"type":"array","items":{"type":"integer"}}},"required":["a"]}`)
	for i := range 100 {
		f.request.Tools = append(f.request.Tools, model.Tool{
			Namespace: "mcp__a", Name: fmt.Sprint("tool", i), Description: strings.Repeat("word ", 40), Parameters: schema,
		})
	}
	for b.Loop() {
		f.mu.Lock()
		f.request.Input, f.events, f.received = f.request.Input[:1], nil, nil
		f.mu.Unlock()
		f.mustStream()
	}
}
