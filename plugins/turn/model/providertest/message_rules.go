package providertest

import (
	"fmt"
	"slices"
	"strings"

	"spindle/sdk/protocol"
)

// checkEach returns a check that applies checkMessage to each message or input item. previous is zero for the first.
func checkEach(checkMessage func(request *Request, previous, current message) string) func(*Request) string {
	return func(request *Request) string {
		var previous message
		for i, current := range slices.Concat(request.fields.Messages, request.fields.Input) {
			violation := checkMessage(request, previous, current)
			if violation != "" {
				return fmt.Sprintf("messages.%d: %s", i, violation)
			}
			previous = current
		}
		return ""
	}
}

func checkToolCount(request *Request) string {
	if count := len(request.fields.Tools); count > 128 {
		return fmt.Sprintf("Invalid 'tools': array too long. "+
			"Expected an array with maximum length 128, but got an array with length %d instead.", count)
	}
	return ""
}

func checkEffortWithTools(request *Request) string {
	if len(request.fields.Tools) > 0 && request.fields.ReasoningEffort != "none" {
		return "Function tools with reasoning_effort are not supported for this model in /v1/chat/completions. " +
			"To use function tools, use /v1/responses or set reasoning_effort to 'none'."
	}
	return ""
}

func checkNoStreamOptions(request *Request) string {
	if request.lookupMember("stream_options") != nil {
		return "extra_forbidden: body.stream_options: Extra inputs are not permitted"
	}
	return ""
}

// checkCallsAnswered requires the outputs of a message's calls directly after it, in any API.
func checkCallsAnswered(request *Request) string {
	var pending []string
	for _, current := range slices.Concat(request.fields.Messages, request.fields.Input) {
		calls, outputs := current.listCallIDs()
		for _, id := range outputs {
			if !slices.Contains(pending, id) {
				return "no tool call found for the output with id " + id
			}
			pending = slices.DeleteFunc(pending, func(other string) bool { return other == id })
		}
		if len(pending) > 0 && current.Role != "" && current.Role != "tool" {
			break
		}
		pending = append(pending, calls...)
	}
	if len(pending) > 0 {
		return "no output found for the tool call with id " + pending[0]
	}
	return ""
}

func (m message) listCallIDs() (calls, outputs []string) {
	switch {
	case m.Type == "function_call":
		calls = append(calls, m.CallID)
	case m.Type == "function_call_output", m.Role == "tool":
		outputs = append(outputs, m.CallID+m.ToolCallID)
	}
	for _, call := range m.ToolCalls {
		calls = append(calls, call.ID)
	}
	for _, block := range m.listBlocks() {
		switch block.Type {
		case "tool_use":
			calls = append(calls, block.ID)
		case "tool_result":
			outputs = append(outputs, block.ToolUseID)
		}
	}
	return calls, outputs
}

func checkEncryptedContent(request *Request, _, current message) string {
	_, isIssued := request.signatures[current.EncryptedContent]
	switch {
	case current.Type != "reasoning" || isIssued:
		return ""
	case current.EncryptedContent == "":
		return "Item with id '" + current.ID + "' not found. Items are not persisted when `store` is set to false."
	default:
		return "The encrypted content for item " + current.ID + " could not be verified."
	}
}

// checkTemplateRoles rejects what a chat template rejects or silently skips.
func checkTemplateRoles(_ *Request, previous, current message) string {
	isFirst := previous.Role == "" && previous.Type == ""
	if current.Role == "developer" || current.Role == "system" && !isFirst {
		return "System message must be at the beginning, and no message may have the role developer."
	}
	return ""
}

func checkReasoningContent(_ *Request, _, current message) string {
	if current.Role == "assistant" && current.ReasoningContent == nil {
		return "The `reasoning_content` in the thinking mode must be passed back to the API."
	}
	return ""
}

func checkNoReasoningContent(_ *Request, _, current message) string {
	if current.ReasoningContent != nil {
		return "extra_forbidden: assistant.reasoning_content: Extra inputs are not permitted"
	}
	return ""
}

func checkShortCallIDs(_ *Request, _, current message) string {
	calls, outputs := current.listCallIDs()
	for _, id := range slices.Concat(calls, outputs) {
		if len(id) != 9 || strings.Trim(strings.ToLower(id), "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
			return "Tool call id was " + id + " but must be a-z, A-Z, 0-9, with a length of 9."
		}
	}
	return ""
}

func checkRoleAfterTool(_ *Request, previous, current message) string {
	if previous.Role == "tool" && current.Role == "user" {
		return "Unexpected role 'user' after role 'tool'"
	}
	return ""
}

// findSignature returns the signature that the server issued with the first call of m, or "".
func (r *Request) findSignature(m message) string {
	for signature, state := range r.signatures {
		if len(m.ToolCalls) > 0 && slices.Contains(state.callIDs, m.ToolCalls[0].ID) {
			return signature
		}
	}
	return ""
}

// checkThoughtSignature is stricter than Gemini, which checks only the calls after the last user message.
func checkThoughtSignature(request *Request, _, current message) string {
	if len(current.ToolCalls) == 0 {
		return ""
	}
	expected := request.findSignature(current)
	if expected == "" {
		expected = "skip_thought_signature_validator"
	}
	if current.ToolCalls[0].ExtraContent.Google.Signature != expected {
		return "Function call is missing a thought_signature in functionCall parts."
	}
	return ""
}

func checkReasoningDetails(request *Request, _, current message) string {
	expected := request.findSignature(current)
	isIntact := func(detail block) bool {
		return detail.Data == expected || detail.Signature == expected && detail.Text == ReasoningText
	}
	if expected != "" && !slices.ContainsFunc(current.ReasoningDetails, isIntact) {
		return "Function call is missing a thought_signature: reasoning_details must be preserved in each request."
	}
	return ""
}

func checkThinkingBlocks(request *Request, _, current message) string {
	dropsBlocks := protocol.Text(request.lookupMember("thinking", "block_binding", "prefix_mismatch_behavior")) == "drop_block"
	if dropsBlocks && !strings.Contains(request.Header.Get("Anthropic-Beta"), "thinking-binding-controls-2026-08-01") {
		return "thinking.block_binding: Extra inputs are not permitted"
	}
	for _, block := range current.listBlocks() {
		state, isIssued := request.signatures[block.Signature]
		if block.Type == "thinking" && (!isIssued || state.prefix != request.formatPrefix() && !dropsBlocks) {
			return "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
		}
	}
	return ""
}

func checkOutputFormat(request *Request) string {
	return CheckAnthropicOutputSchema(request.lookupMember("output_config", "format", "schema"))
}
