package providertest

import (
	"crypto/rand"
	"fmt"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// ReasoningText is the reasoning of every reply. It is streamed in two fragments, where the format has fragments.
const ReasoningText = reasoningStart + reasoningEnd

const reasoningStart, reasoningEnd = "Let me ", "think."

// streamStyle is how a service's responses differ from those of other services with the same API.
type streamStyle struct {
	reasoningDeltas   func(signature string) []string // Chat: the deltas that precede the text
	callIDPrefix      string
	hasGeminiCalls    bool // Chat: calls are whole and have no index, and the first one has the signature
	hasLateEncryption bool // Responses: encrypted_content is only in response.completed
	hasArrayErrors    bool
}

type scriptedCall struct{ id, name, arguments string }

func quote(text string) string { return string(protocol.MustMarshal(text)) }

func (s *Server) buildEvents(request *Request, reply Reply) []string {
	state := signedState{prefix: request.formatPrefix()}
	var calls []scriptedCall
	for _, name := range reply.Calls {
		call := scriptedCall{id: s.style.callIDPrefix + rand.Text()[:9], name: name, arguments: buildArguments(request, name)}
		calls, state.callIDs = append(calls, call), append(state.callIDs, call.id)
	}
	var signature string
	if !reply.NoReasoning {
		signature = "signature-" + rand.Text()
		s.signatures[signature] = state
	}
	switch s.WireAPI {
	case services.WireChat:
		return s.style.buildChatEvents(signature, reply.Text, calls)
	case services.WireAnthropic:
		return buildAnthropicEvents(signature, reply.Text, calls)
	default:
		return s.style.buildResponsesEvents(signature, reply.Text, calls)
	}
}

// buildArguments uses the property names of the declaration, as a model does.
func buildArguments(request *Request, toolName string) string {
	arguments := map[string]string{}
	for _, function := range request.listTools() {
		if function.Name != toolName {
			continue
		}
		for name, property := range parseSchemaMap(protocol.Member(function.Parameters, "properties")) {
			if protocol.Text(protocol.Member(property, "type")) == "string" {
				arguments[name] = "x"
			}
		}
	}
	return string(protocol.MustMarshal(arguments))
}

func (style streamStyle) buildChatEvents(signature, text string, calls []scriptedCall) (events []string) {
	var deltas []string
	if signature != "" && style.reasoningDeltas != nil {
		deltas = style.reasoningDeltas(signature)
	}
	deltas = append(deltas, `{"content":`+quote(text)+`}`)
	finishReason := "stop"
	for i, call := range calls {
		function := fmt.Sprintf(`"id":%q,"type":"function","function":{"name":%q,"arguments":`, call.id, call.name)
		switch {
		case !style.hasGeminiCalls:
			finishReason = "tool_calls"
			deltas = append(deltas,
				fmt.Sprintf(`{"tool_calls":[{"index":%d,%s""}}]}`, i, function),
				fmt.Sprintf(`{"tool_calls":[{"index":%d,"function":{"arguments":%s}}]}`, i, quote(call.arguments)))
		case i == 0 && signature != "":
			deltas = append(deltas, fmt.Sprintf(`{"tool_calls":[{%s%s},"extra_content":{"google":{"thought_signature":%q}}}]}`,
				function, quote(call.arguments), signature))
		default:
			deltas = append(deltas, fmt.Sprintf(`{"tool_calls":[{%s%s}}]}`, function, quote(call.arguments)))
		}
	}
	for _, delta := range deltas {
		events = append(events, `{"choices":[{"index":0,"delta":`+delta+`,"finish_reason":null}]}`)
	}
	const usage = `"usage":{"prompt_tokens":100,"completion_tokens":10}`
	return append(events, `{"choices":[{"index":0,"delta":{},"finish_reason":"`+finishReason+`"}],`+usage+`}`, "[DONE]")
}

// streamReasoningIn returns deltas that have the reasoning text in the member name.
func streamReasoningIn(name string) func(string) []string {
	return func(string) []string {
		return []string{fmt.Sprintf(`{%q:%q}`, name, reasoningStart), fmt.Sprintf(`{%q:%q}`, name, reasoningEnd)}
	}
}

func streamThinkingParts(string) []string {
	const format = `{"content":[{"type":"thinking","thinking":[{"type":"text","text":%q}]}]}`
	return []string{fmt.Sprintf(format, reasoningStart), fmt.Sprintf(format, reasoningEnd)}
}

func streamSignedDetails(signature string) []string {
	const detail = `"reasoning_details":[{"type":"reasoning.text","format":"anthropic-claude-v1","index":0,`
	const format = `{"reasoning":%[1]q,` + detail + `"text":%[1]q}]}`
	return []string{
		fmt.Sprintf(format, reasoningStart), fmt.Sprintf(format, reasoningEnd), `{` + detail + `"signature":"` + signature + `"}]}`,
	}
}

func streamEncryptedDetails(signature string) []string {
	const format = `{"reasoning_details":[{"type":"reasoning.encrypted","format":"google-gemini-v1","index":0,"data":%q}]}`
	return []string{fmt.Sprintf(format, signature)}
}

func buildAnthropicEvents(signature, text string, calls []scriptedCall) []string {
	events := []string{`{"type":"message_start","message":{"usage":{"input_tokens":100,"output_tokens":1}}}`}
	index, stopReason := 0, "end_turn"
	appendBlock := func(start string, deltas ...string) {
		events = append(events, fmt.Sprintf(`{"type":"content_block_start","index":%d,"content_block":%s}`, index, start))
		for _, delta := range deltas {
			events = append(events, fmt.Sprintf(`{"type":"content_block_delta","index":%d,"delta":%s}`, index, delta))
		}
		events = append(events, fmt.Sprintf(`{"type":"content_block_stop","index":%d}`, index))
		index++
	}
	if signature != "" {
		appendBlock(`{"type":"thinking","thinking":""}`,
			`{"type":"thinking_delta","thinking":"`+ReasoningText+`"}`, `{"type":"signature_delta","signature":"`+signature+`"}`)
	}
	if text != "" {
		appendBlock(`{"type":"text","text":""}`, `{"type":"text_delta","text":`+quote(text)+`}`)
	}
	for _, call := range calls {
		stopReason = "tool_use"
		appendBlock(fmt.Sprintf(`{"type":"tool_use","id":%q,"name":%q,"input":{}}`, call.id, call.name),
			`{"type":"input_json_delta","partial_json":`+quote(call.arguments)+`}`)
	}
	return append(events,
		`{"type":"message_delta","delta":{"stop_reason":"`+stopReason+`"},"usage":{"output_tokens":10}}`, `{"type":"message_stop"}`)
}

func (style streamStyle) buildResponsesEvents(signature, text string, calls []scriptedCall) (events []string) {
	var output []protocol.Raw
	appendItem := func(streamed, final string) {
		events = append(events,
			`{"type":"response.output_item.added","item":`+streamed+`}`, `{"type":"response.output_item.done","item":`+streamed+`}`)
		output = append(output, protocol.Raw(final))
	}
	if signature != "" {
		start := fmt.Sprintf(`{"type":"reasoning","id":"rs_%s","summary":[{"type":"summary_text","text":%q}]`, rand.Text(), ReasoningText)
		final := start + `,"encrypted_content":"` + signature + `"}`
		if style.hasLateEncryption {
			appendItem(start+"}", final)
		} else {
			appendItem(final, final)
		}
	}
	if text != "" {
		item := fmt.Sprintf(`{"type":"message","id":"msg_%s","role":"assistant","content":[{"type":"output_text","text":%s}]}`,
			rand.Text(), quote(text))
		appendItem(item, item)
	}
	for _, call := range calls {
		item := fmt.Sprintf(`{"type":"function_call","call_id":%q,"name":%q,"arguments":%s}`, call.id, call.name, quote(call.arguments))
		appendItem(item, item)
	}
	return append(events, fmt.Sprintf(`{"type":"response.completed","response":{"status":"completed","output":%s,`+
		`"usage":{"input_tokens":100,"output_tokens":10}}}`, protocol.MustMarshal(output)))
}
