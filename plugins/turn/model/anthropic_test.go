package model_test

import (
	"fmt"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// newAnthropicBlock returns the event data of one content block.
func newAnthropicBlock(index int, start string, deltas ...string) []string {
	eventData := []string{fmt.Sprintf(`{"type":"content_block_start","index":%d,"content_block":%s}`, index, start)}
	for _, delta := range deltas {
		eventData = append(eventData, fmt.Sprintf(`{"type":"content_block_delta","index":%d,"delta":%s}`, index, delta))
	}
	return append(eventData, fmt.Sprintf(`{"type":"content_block_stop","index":%d}`, index))
}

func TestAnthropic_WebSearch(t *testing.T) {
	const result = `{"type":"web_search_tool_result","tool_use_id":"srvtoolu_1",` +
		`"content":[{"type":"web_search_result","url":"https://go.dev","title":"Go","encrypted_content":"ENCRYPTED"}]}`
	const text = `{"type":"text","text":""}`
	const citation = `{"type":"citations_delta","citation":{"type":"web_search_result_location","url":"https://go.dev"}}`
	var stream []string
	for _, block := range [][]string{
		newAnthropicBlock(0, `{"type":"server_tool_use","id":"srvtoolu_1","name":"web_search","input":{}}`,
			`{"type":"input_json_delta","partial_json":"{\"query\":\"go\"}"}`),
		newAnthropicBlock(1, result),
		newAnthropicBlock(2, text, `{"type":"text_delta","text":"See: "}`),
		newAnthropicBlock(3, text, citation, citation, `{"type":"text_delta","text":"it is out"}`),
		newAnthropicBlock(4, `{"type":"server_tool_use","id":"srvtoolu_2","name":"web_search","input":{}}`), // paused before its result
		{`{"type":"message_delta","delta":{"stop_reason":"pause_turn"},` +
			`"usage":{"output_tokens":9,"output_tokens_details":{"thinking_tokens":4}}}`, `{"type":"message_stop"}`},
	} {
		stream = append(stream, block...)
	}
	f := newFixture(t, services.WireAnthropic, replyEvents(stream...), replyOK(services.WireAnthropic), replyOK(services.WireResponses))
	f.access.Model.WebSearch, f.request.WebSearch = true, protocol.WebSearchModeLive
	response := f.mustStream()
	assert.Equal(t, "NeedsFollowUp", response.NeedsFollowUp, true)
	assert.Equal(t, "reasoning tokens", response.Usage.ReasoningOutputTokens, 4)
	assertJSONEqual(t, protocol.Member(f.getLastBody(), "tools"), `[{"type":"web_search_20250305","name":"web_search"}]`)
	assert.Equal(t, "events", f.formatEvents(), "-web_search_call|+message|See: |it is out| <https://go.dev>|-message|-spindle_pause")
	assertJSONEqual(t, protocol.Member(f.events[0].Item, "action"), `{"type":"search","query":"go"}`)

	f.appendInput(newUserMessage("stop")) // the API rejects a search without a result unless it ends the request
	f.request.WebSearch = protocol.WebSearchModeCached
	f.mustStream()
	var sent struct {
		Messages []protocol.Raw `json:"messages"`
		Tools    []protocol.Raw `json:"tools"`
	}
	assert.NoError(t, protocol.Unmarshal(f.getLastBody(), &sent))
	assert.Equal(t, "tool count in cached search mode", len(sent.Tools), 0)
	assertJSONEqual(t, sent.Messages[1],
		`{"role":"assistant","content":[{"type":"server_tool_use","id":"srvtoolu_1","name":"web_search","input":{"query":"go"}},`+
			result+`,{"type":"text","text":"See: it is out <https://go.dev>"}]}`)

	f.access.Provider.WireAPI = services.WireResponses
	f.mustStream()
	assert.NotContains(t, f.getLastBody(), "ENCRYPTED")
}

func TestAnthropic_UnsupportedEffortIsLowered(t *testing.T) {
	for name, expected := range map[string]string{"claude-sonnet-4-6": "high", "claude-opus-4-7": "xhigh"} {
		f := newFixture(t, services.WireAnthropic, replyOK(services.WireAnthropic))
		f.request.Model, f.request.Effort = name, "xhigh"
		f.mustStream()
		assertJSONEqual(t, protocol.Member(f.getLastBody(), "output_config"), `{"effort":"`+expected+`"}`)
	}
}
