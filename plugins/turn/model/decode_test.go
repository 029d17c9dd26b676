package model_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/model/anthropic"
	"spindle/plugins/turn/model/chat"
	"spindle/plugins/turn/model/responses"
	"spindle/sdk/protocol"
)

type decodedResponse struct {
	items   []string // of each completed item, the name and arguments of a call or else the type
	result  model.Result
	failure *model.Failure
}

func decodeResponse(codec model.Codec, events ...string) (response decodedResponse) {
	decoder := codec.NewDecoder(model.NewOutput(func(event model.Event) {
		if event.Kind != model.ItemDone {
			return
		}
		summary := model.GetStringMember(event.Item, "type")
		if summary == "function_call" {
			summary = model.GetStringMember(event.Item, "name") + model.GetStringMember(event.Item, "arguments")
		}
		response.items = append(response.items, summary)
	}))
	var err error
	for _, event := range events {
		if err == nil {
			_, err = decoder.DecodeEvent([]byte(event))
		}
	}
	if err == nil {
		response.result, err = decoder.Finish()
	}
	response.failure, _ = err.(*model.Failure) //nolint:errorlint // a decoder does not wrap its failures
	return response
}

func (r decodedResponse) formatOutcome() string {
	switch {
	case r.failure == nil:
		return "complete"
	case r.failure.Info == protocol.CodexErrorInfoContextWindowExceeded:
		return "overflow"
	case r.failure.RetryStream:
		return "retry"
	default:
		return "failed"
	}
}

func TestChat_FinishReasons(t *testing.T) {
	for members, expected := range map[string]string{
		`"finish_reason":"stop"`: "complete", `"finish_reason":"eos"`: "complete",
		`"finish_reason":"insufficient_system_resource"`:                          "retry",
		`"finish_reason":"function_call_filter: MALFORMED_FUNCTION_CALL"`:         "retry",
		`"finish_reason":"stop","native_finish_reason":"MALFORMED_FUNCTION_CALL"`: "retry",
		`"error":{"message":"upstream failed"}`:                                   "retry",
		`"finish_reason":"model_length"`:                                          "overflow",
		`"finish_reason":"length"`:                                                "failed", `"finish_reason":"content_filter"`: "failed",
	} {
		response := decodeResponse(chat.Codec{},
			`{"choices":[{"delta":{"tool_calls":[{"id":"c","function":{"name":"a","arguments":"{}"}}]},`+members+`}]}`, "[DONE]")
		assert.Equal(t, members, response.formatOutcome(), expected)
		assert.Equal(t, members+": the call is emitted", len(response.items) == 1, expected == "complete")
	}
}

func TestChat_CallFragments(t *testing.T) {
	fragment := func(members, name, arguments string) string {
		return fmt.Sprintf(`{"choices":[{"delta":{"tool_calls":[{%s"function":{"name":%q,"arguments":%q}}]}}]}`, members, name, arguments)
	}
	const first, second = `"index":0,"id":"c1",`, `"index":0,"id":"c2",`
	for name, events := range map[string][]string{
		"no index or id":     {fragment("", "a", `{"n":1}`), fragment(`"id":"",`, "a", `{"n":2}`)},
		"name before deltas": {fragment("", "a", ""), fragment("", "", `{"n":1}`), fragment("", "a", ""), fragment("", "", `{"n":2}`)},
		"repeated name": {
			fragment(first, "a", `{"n"`), fragment(first, "a", `:1}`), fragment(first, "a", ""), fragment(second, "a", `{"n":2}`),
		},
		"interleaved with ids": {fragment(first, "a", `{"n"`), fragment(second, "a", `{"n":2}`), fragment(first, "", `:1}`)},
	} {
		assert.Equal(t, name, decodeResponse(chat.Codec{}, append(events, chatStopEvent)...).items, []string{`a{"n":1}`, `a{"n":2}`})
	}
}

func newAnthropicStop(delta string) []string {
	return []string{`{"type":"message_delta","delta":` + delta + `,"usage":{"output_tokens":7}}`, `{"type":"message_stop"}`}
}

func TestDecoders_OutputLimitInCall(t *testing.T) {
	const call = `{"type":"function_call","call_id":"c","name":"a","arguments":"{\"n","status":"incomplete"}`
	const end = `"response":{"status":"incomplete","incomplete_details":{"reason":"max_output_tokens"},"usage":{"output_tokens":7}}}`
	const textDelta = `{"type":"response.output_text.delta","delta":"ab"}`
	for name, response := range map[string]decodedResponse{
		"chat": decodeResponse(chat.Codec{},
			`{"choices":[{"delta":{"content":"ab","tool_calls":[{"function":{"name":"a","arguments":"{"}}]},`+
				`"finish_reason":"length"}],"usage":{"completion_tokens":7}}`, "[DONE]"),
		"anthropic": decodeResponse(anthropic.Codec{}, slices.Concat(
			newAnthropicBlock(0, `{"type":"text","text":"ab"}`), newAnthropicBlock(1, `{"type":"tool_use","id":"c","name":"a"}`),
			newAnthropicStop(`{"stop_reason":"max_tokens"}`))...),
		"response.incomplete": decodeResponse(responses.Codec{},
			textDelta, `{"type":"response.output_item.added","item":`+call+`}`, `{"type":"response.incomplete",`+end),
		"response.completed": decodeResponse(responses.Codec{},
			textDelta, `{"type":"response.output_item.done","item":`+call+`}`, `{"type":"response.completed",`+end),
	} {
		assert.Contains(t, fmt.Sprint(name, response.failure), model.ReasonOutputLimit)
		assert.Equal(t, name+": items", response.items, []string{"message"})
		assert.Equal(t, name+": HasTruncatedCall", response.result.HasTruncatedCall, true)
		assert.Equal(t, name+": output tokens", response.result.Usage.OutputTokens, 7)
	}
}

func TestResponses_CompletedEventOfFailedResponse(t *testing.T) {
	failed := decodeResponse(responses.Codec{}, `{"type":"response.completed","response":{"status":"failed","error":{"message":"crash"}}}`)
	assert.Contains(t, fmt.Sprint(failed.failure), "crash")
	unfinished := decodeResponse(responses.Codec{},
		`{"type":"response.output_item.added","item":{"type":"function_call"}}`, `{"type":"response.completed","response":{}}`)
	assert.Equal(t, "outcome with an unfinished call", unfinished.formatOutcome(), "retry")
}

func TestAnthropic_StopReasons(t *testing.T) {
	decode := func(delta string) decodedResponse {
		return decodeResponse(anthropic.Codec{}, append(newAnthropicBlock(0, `{"type":"text","text":"ab"}`), newAnthropicStop(delta)...)...)
	}
	for _, reason := range []string{"schema_enforcement_failed", "a_future_reason"} {
		response := decode(`{"stop_reason":"` + reason + `"}`)
		assert.Equal(t, reason, response.formatOutcome(), "retry")
		assert.Equal(t, reason+": items", response.items, nil)
	}
	refusal := decode(`{"stop_reason":"refusal","stop_details":{"type":"refusal","category":"bio","explanation":"Lab methods."}}`)
	assert.Equal(t, "refusal", refusal.formatOutcome(), "failed")
	assert.Contains(t, refusal.failure.Message, "refusal (bio): Lab methods.")
}

func TestAnthropic_PausedSearchIsResumed(t *testing.T) {
	const search = `{"type":"server_tool_use","id":"s1","name":"web_search","input":{"query":"go"}}`
	result := `{"type":"web_search_tool_result","tool_use_id":"s1","content":["` + strings.Repeat("x", 3996) + `"]}`
	paused := slices.Concat(newAnthropicBlock(0, search, `{"partial_json":"{\"query\":\"go\"}"}`),
		newAnthropicStop(`{"stop_reason":"pause_turn"}`))
	resumed := slices.Concat([]string{`{"type":"message_start","message":{"usage":{"input_tokens":40000}}}`},
		newAnthropicBlock(0, result), newAnthropicBlock(1, `{"type":"text","text":"ab"}`),
		[]string{`{"type":"message_delta","usage":{"input_tokens":160000}}`}, newAnthropicStop(`{"stop_reason":"end_turn"}`))
	f := newFixture(t, "anthropic", replyEvents(paused...), replyEvents(resumed...))
	assert.Equal(t, "NeedsFollowUp", f.mustStream().NeedsFollowUp, true)

	response := f.mustStream()
	assert.Contains(t, f.getLastBody(), `{"role":"assistant","content":[`+search+`]}]}`)
	assert.Equal(t, "input tokens", response.Usage.InputTokens, 160000)
	assert.Equal(t, "context tokens", response.ContextTokens, 40000+1000+7)

	f.appendInput(newUserMessage("thanks"))
	f.mustStream()
	assert.Contains(t, f.getLastBody(), `{"role":"assistant","content":[`+search+`,`+result+`,{"type":"text","text":"ab"}]}`)
}

func TestStream_MissingFinishReason(t *testing.T) {
	t.Parallel()
	for _, wire := range wireAPIs[1:] {
		events := newTextEvents(wire, 1)
		f := newFixture(t, wire, replyEvents(slices.Delete(events, len(events)-2, len(events)-1)...))
		f.access.Provider.StreamMaxRetries = 1
		assert.Contains(t, f.mustFail().Message, "stream closed before a", "_reason")
		assert.Equal(t, "request count", len(f.getRequests()), 2)
		assert.NotContains(t, f.formatEvents(), "-message")

		f.access.Provider.Profile = []byte(`{"no_finish_reason":true}`)
		f.mustStream()
		assert.Contains(t, f.formatEvents(), "-message")
	}
}

func TestResponses_UnfinishedParallelCallIsRetried(t *testing.T) {
	const format = `{"type":"response.output_item.%s","item":{"type":"function_call","call_id":%q,"name":"a","arguments":"{}"}}`
	response := decodeResponse(responses.Codec{}, fmt.Sprintf(format, "added", "c1"), fmt.Sprintf(format, "added", "c2"),
		fmt.Sprintf(format, "done", "c1"), `{"type":"response.completed"}`)
	assert.Equal(t, "outcome", response.formatOutcome(), "retry")
}
