package model_test

import (
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const imageOutput = `{"type":"function_call_output","call_id":"c1",` +
	`"output":[{"type":"input_text","text":"seen"},{"type":"input_image","image_url":"data:image/png;base64,AAAA"}]}`

// runToolCall streams a response with reasoning, a message and a tool call, and returns
// the next request, which has an image as the call's output.
func runToolCall(t *testing.T, wire services.WireAPI, expectedEvents string, reply ...string) receivedRequest {
	t.Helper()
	f := newFixture(t, wire, replyEvents(reply...), replyOK(wire))
	f.access.Model.MaxOutputTokens = 32000
	f.request.Instructions, f.request.Effort, f.request.OutputSchema = "Be brief.", "high", protocol.Raw(`{"type":"object"}`)
	f.request.Tools = []model.Tool{
		{Namespace: "mcp__cam", NamespaceDescription: "A camera.", Name: "look", Description: "Looks.", Parameters: protocol.Raw(`{}`)},
	}

	expected := protocol.TokenUsageBreakdown{InputTokens: 100, CachedInputTokens: 60, OutputTokens: 20, TotalTokens: 120}
	assert.Equal(t, "usage", f.mustStream().Usage, &expected)
	assert.Equal(t, "events", f.formatEvents(), expectedEvents)
	callItem := f.events[len(f.events)-1].Item
	for name, expected := range map[string]string{"namespace": "mcp__cam", "name": "look", "call_id": "c1", "arguments": `{"at":1}`} {
		assert.Equal(t, name, model.GetStringMember(callItem, name), expected)
	}
	f.appendInput(imageOutput)
	f.mustStream()
	assert.Equal(t, "address of the reused connection", f.getRequests()[1].RemoteAddr, f.getRequests()[0].RemoteAddr)
	return f.getRequests()[1]
}

const lookTool = `"name":"mcp__cam__look","description":"Looks.\n\nAbout the mcp__cam tools: A camera."`

func TestResponses_ToolCall(t *testing.T) {
	t.Parallel()
	const reasoningItem = `{"type":"reasoning","id":"rs_1","summary":[{"type":"summary_text","text":"hm"}],"encrypted_content":"sealed"}`
	const messageItem = `{"type":"message","id":"msg_1","role":"assistant","phase":"commentary",` +
		`"content":[{"type":"output_text","text":"a\"b"}]}`
	request := runToolCall(t, services.WireResponses, `+reasoning||hm|-reasoning|+message|a"|b|-message|-function_call`,
		`{"type":"response.output_item.added","item":{"type":"reasoning","id":"rs_1","summary":[]}}`,
		`{"type":"response.reasoning_summary_part.added","item_id":"rs_1","summary_index":0}`,
		`{"type":"response.reasoning_summary_text.delta","item_id":"rs_1","summary_index":0,"delta":"hm"}`,
		`{"type":"response.output_item.done","item":`+reasoningItem+`}`,
		`{"type":"response.output_text.delta","delta":"a\""}`,
		`{"delta":"b","type":"response.output_text.delta"}`,
		`{"type":"response.output_item.done","item":`+messageItem+`}`,
		`{"type":"response.output_item.done",`+
			`"item":{"type":"function_call","call_id":"c1","name":"mcp__cam__look","arguments":"{\"at\":1}"}}`,
		`{"type":"response.completed","response":{"usage":{"input_tokens":100,"input_tokens_details":{"cached_tokens":60},`+
			`"output_tokens":20,"total_tokens":120}}}`)
	assert.Equal(t, "path", request.URL.Path, "/v1/responses")
	assert.Equal(t, "Thread-Id", request.Header.Get("Thread-Id"), "thread-1")
	assertJSONEqual(t, request.body, `{"model":"m","stream":true,"store":false,"tool_choice":"auto","parallel_tool_calls":true,
		"prompt_cache_key":"thread-1",
		"include":["reasoning.encrypted_content"],"reasoning":{"effort":"high"},
		"text":{"format":{"type":"json_schema","name":"output_schema","strict":true,"schema":{"type":"object"}}},
		"tools":[{"type":"function",`+lookTool+`,"strict":false,"parameters":{"type":"object","properties":{}}}],
		"instructions":"Be brief.",
		"input":[`+newUserMessage("hi")+`,`+reasoningItem+`,`+messageItem+`,
			{"type":"function_call","call_id":"c1","name":"mcp__cam__look","arguments":"{\"at\":1}"},
			`+newCallOutput("c1", "seen")+`,
			{"type":"message","role":"user","content":[{"type":"input_image","image_url":"data:image/png;base64,AAAA"}]}]}`)
}

func TestChat_ToolCall(t *testing.T) {
	t.Parallel()
	request := runToolCall(t, services.WireChat, `+reasoning|hm|-reasoning|+message|a"|b|-message|-function_call`,
		`{"choices":[{"delta":{"role":"assistant","content":null}}]}`,
		`{"choices":[{"delta":{"content":"","reasoning_content":"hm"}}]}`,
		`{"choices":[{"delta":{"content":"a\""}}]}`, `{"choices":[{"delta":{"content":"b"}}],"usage":null}`,
		`{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"c1",`+
			`"function":{"name":"mcp__cam__look","arguments":"{\"at"},"extra_content":{"google":1}}]}}]}`,
		`{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"\":1}"}}]},"finish_reason":"tool_calls"}]}`,
		`{"choices":[],"usage":{"prompt_tokens":100,"prompt_tokens_details":{"cached_tokens":60},"completion_tokens":20}}`, `[DONE]`)
	assert.Equal(t, "path", request.URL.Path, "/v1/chat/completions")
	assertJSONEqual(t, request.body, `{"model":"m","stream":true,"stream_options":{"include_usage":true},
		"reasoning_effort":"high",
		"response_format":{"type":"json_schema","json_schema":{"name":"output_schema","strict":true,"schema":{"type":"object"}}},
		"tools":[{"type":"function","function":{`+lookTool+`,"parameters":{"type":"object","properties":{}}}}],
		"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"hi"},
			{"role":"assistant","content":"a\"b","reasoning_content":"hm","tool_calls":[
				{"id":"c1","type":"function","function":{"name":"mcp__cam__look","arguments":"{\"at\":1}"},
					"extra_content":{"google":1}}]},
			{"role":"tool","tool_call_id":"c1","content":"seen"},
			{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}]}]}`)
}

var anthropicEvents = []string{
	`{"type":"message_start","message":{"usage":{"input_tokens":40,"cache_read_input_tokens":60,"output_tokens":1}}}`,
	`{"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":""}}`,
	`{"type":"content_block_delta","index":0,"delta":{"type":"thinking_delta","thinking":"hm"}}`,
	`{"type":"content_block_delta","index":0,"delta":{"type":"signature_delta","signature":"signed"}}`,
	`{"type":"content_block_stop","index":0}`, `{"type":"ping"}`,
	`{"type":"content_block_start","index":1,"content_block":{"type":"redacted_thinking","data":"hidden"}}`,
	`{"type":"content_block_stop","index":1}`,
	`{"type":"content_block_start","index":2,"content_block":{"type":"text","text":""}}`,
	`{"type":"content_block_delta","index":2,"delta":{"type":"text_delta","text":"ab"}}`,
	`{"type":"content_block_stop","index":2}`,
	`{"type":"content_block_start","index":3,"content_block":{"type":"tool_use","id":"c1","name":"mcp__cam__look","input":{}}}`,
	`{"type":"content_block_delta","index":3,"delta":{"type":"input_json_delta","partial_json":"{\"at\""}}`,
	`{"type":"content_block_delta","index":3,"delta":{"type":"input_json_delta","partial_json":":1}"}}`,
	`{"type":"content_block_stop","index":3}`,
	`{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":20}}`, `{"type":"message_stop"}`,
}

func TestAnthropic_ToolCall(t *testing.T) {
	t.Parallel()
	request := runToolCall(t, services.WireAnthropic,
		`+reasoning||hm|-reasoning|+reasoning|-reasoning|+message|ab|-message|-function_call`, anthropicEvents...)
	assert.Equal(t, "path", request.URL.Path, "/v1/messages")
	const cacheControl = `"cache_control":{"type":"ephemeral"}`
	assertJSONEqual(t, request.body, `{"model":"m","stream":true,"max_tokens":32000,
		"thinking":{"type":"enabled","budget_tokens":16000},
		"output_config":{"format":{"type":"json_schema","schema":{"type":"object"}}},
		"tools":[{`+lookTool+`,"input_schema":{"type":"object","properties":{}}}],
		"system":[{"type":"text","text":"Be brief.",`+cacheControl+`}],
		"messages":[{"role":"user","content":[{"type":"text","text":"hi",`+cacheControl+`}]},
			{"role":"assistant","content":[{"type":"thinking","thinking":"hm","signature":"signed"},
				{"type":"redacted_thinking","data":"hidden"},
				{"type":"text","text":"ab"},{"type":"tool_use","id":"c1","name":"mcp__cam__look","input":{"at":1}}]},
			{"role":"user","content":[{"type":"tool_result","tool_use_id":"c1",`+cacheControl+`,"content":[{"type":"text","text":"seen"},
				{"type":"image","source":{"type":"base64","media_type":"image/png","data":"AAAA"}}]}]}]}`)
}

func TestAnthropic_ThinkingTypeByModel(t *testing.T) {
	t.Parallel()
	for name, expected := range map[string]string{
		"claude-opus-4-7": "adaptive", "claude-sonnet-4-6": "adaptive", "anthropic/claude-opus-5": "adaptive",
		"claude-haiku-4-5": "enabled", "claude-sonnet-4.5": "enabled", "claude-sonnet-4-20250514": "enabled",
		"claude-3-7-sonnet-latest": "enabled",
	} {
		f := newFixture(t, services.WireAnthropic, replyOK(services.WireAnthropic))
		f.request.Model, f.request.Effort = name, "medium"
		f.access.Model.Known = true
		f.mustStream()
		assert.Equal(t, "thinking type of "+name, model.GetStringMember(protocol.Member(f.getLastBody(), "thinking"), "type"), expected)
	}
}

func TestResponses_OpenAIFeatures(t *testing.T) {
	t.Parallel()
	f := newFixture(t, services.WireResponses, replyEvents(`{"type":"response.completed","response":{"end_turn":false}}`))
	f.access.Model = services.ModelInfo{Known: true, Reasoning: true, DefaultEffort: "medium", Verbosity: true, WebSearch: true}
	f.request.WebSearch, f.request.Summary, f.request.Verbosity, f.request.ServiceTier = protocol.WebSearchModeLive, "auto", "low", "flex"
	imported := []string{
		`{"type":"reasoning","summary":[],"encrypted_content":"x"}`, `{"type":"web_search_call","action":{"type":"search"}}`,
		newCall("c1"), imageOutput,
	}
	f.appendInput(imported...)
	assert.Equal(t, "result", f.mustStream(), model.Result{NeedsFollowUp: true})
	for name, expected := range map[string]string{
		"reasoning": `{"effort":"medium","summary":"auto"}`, "text": `{"verbosity":"low"}`, "service_tier": `"flex"`,
		"tools": `[{"type":"web_search","external_web_access":true}]`,
		"input": "[" + newUserMessage("hi") + "," + strings.Join(imported, ",") + "]",
	} {
		assertJSONEqual(t, protocol.Member(f.getLastBody(), name), expected)
	}
}

func TestChat_UniqueCallIDs(t *testing.T) {
	t.Parallel()
	f := newFixture(t, services.WireChat, replyEvents(
		`{"choices":[{"delta":{"tool_calls":[{"id":"call_0","function":{"name":"a"}},{"id":"call_1","function":{"name":"b"}},`+
			`{"index":2,"function":{"name":"c"}}]},"finish_reason":"stop"}]}`))
	f.mustStream()
	f.mustStream()
	ids := map[string]bool{}
	for _, event := range f.events {
		ids[protocol.Text(protocol.Member(event.Item, "call_id"))] = true
	}
	assert.Equal(t, "distinct ids in two responses of three calls", len(ids), 6)
	assert.Equal(t, "an id is empty", ids[""], false)
}

func TestTools_NormalizedNamesAndSchemas(t *testing.T) {
	t.Parallel()
	longName := strings.Repeat("n", 100)
	f := newFixture(t, services.WireAnthropic, replyOK(services.WireAnthropic))
	f.request.Tools = []model.Tool{
		{Namespace: "ns", Name: longName + "1", Parameters: protocol.Raw(`{"anyOf":[{"required":["a"]}]}`)},
		{Namespace: "ns", Name: longName + "2"},
	}
	f.mustStream()
	var tools []struct {
		Name        string       `json:"name"`
		Description string       `json:"description"`
		Schema      protocol.Raw `json:"input_schema"`
	}
	assert.NoError(t, protocol.Unmarshal(protocol.Member(f.getLastBody(), "tools"), &tools))
	assert.Equal(t, "name has at most 64 bytes", len(tools[0].Name) <= 64, true)
	assert.Equal(t, "names differ", tools[0].Name != tools[1].Name, true)
	assert.Contains(t, tools[0].Description, "required")
	assertJSONEqual(t, tools[0].Schema, `{"type":"object","properties":{}}`)

	responder := newFixture(t, services.WireChat,
		replyEvents(`{"choices":[{"delta":{"tool_calls":[{"id":"c","function":{"name":"`+tools[1].Name+`"}}]}}]}`, chatStopEvent))
	responder.request.Tools = f.request.Tools
	responder.mustStream()
	assertJSONEqual(t, responder.events[0].Item,
		`{"type":"function_call","call_id":"c","namespace":"ns","name":"`+longName+`2","arguments":"{}"}`)
}
