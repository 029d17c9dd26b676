package model_test

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func replyRejection(message string) http.HandlerFunc {
	return replyStatus(http.StatusBadRequest, fmt.Sprintf(`{"error":{"type":"invalid_request_error","message":%q}}`, message))
}

// newRejectingFixture returns a fixture whose provider answers with rejection while a request contains rejectedText. It allows no retry.
func newRejectingFixture(t *testing.T, wire services.WireAPI, rejectedText string, rejection http.HandlerFunc) *fixture {
	var f *fixture
	f = newFixture(t, wire, func(w http.ResponseWriter, r *http.Request) {
		if bytes.Contains(f.getLastBody(), []byte(rejectedText)) {
			rejection(w, r)
		} else {
			replyOK(wire)(w, r)
		}
	})
	return f
}

func (f *fixture) getRepairWarnings() (warnings string) {
	for _, event := range f.events {
		if event.Kind == model.Repaired {
			warnings += event.Delta
		}
	}
	return warnings
}

// assertRepairIsRemembered checks that the next request is accepted at once, by a client that has only the history.
func (f *fixture) assertRepairIsRemembered() {
	f.t.Helper()
	requestCount := len(f.getRequests())
	f.request.Cache = new(model.EncodingCache)
	f.appendInput(newUserMessage("next"))
	f.mustStream()
	assert.Equal(f.t, "request count", len(f.getRequests()), requestCount+1)
	assert.NotContains(f.t, f.getLastBody(), "spindle_repair")
}

func newImageMessage(data string) string {
	return `{"type":"message","role":"user","content":[{"type":"input_image","image_url":"data:image/png;base64,` + data + `"}]}`
}

const assistantMessage = `{"type":"message","role":"assistant","content":[{"type":"output_text","text":"seen"}]}`

func newToolsWithOddSchema() []model.Tool {
	return []model.Tool{
		{Name: "exec_command"}, {Namespace: "mcp__art", Name: "generate"},
		{Namespace: "mcp__art", Name: "generate_image", Description: "ODD"},
	}
}

func TestRepair_RejectedTool(t *testing.T) {
	t.Parallel()
	for message, wire := range map[string]services.WireAPI{
		"Invalid schema for function 'mcp__art__generate_image': array schema missing items.":      services.WireResponses,
		"tools.2.custom.input_schema: JSON schema is invalid":                                      services.WireAnthropic,
		"Invalid 'tools[2].function.description'":                                                  services.WireChat,
		"GenerateContentRequest.tools[0].function_declarations[2].parameters.items: missing field": services.WireChat,
	} {
		f := newRejectingFixture(t, wire, "ODD", replyRejection(message))
		f.request.Tools = newToolsWithOddSchema()
		f.appendInput(newImageMessage("GOOD"))
		f.mustStream()
		assert.Contains(t, f.getRepairWarnings(), "`generate_image` of MCP server `art`", message)
		assert.Contains(t, f.getLastBody(), `"mcp__art__generate"`, "GOOD")
		f.assertRepairIsRemembered()

		f.request.Tools[2].Description = "fixed"
		f.mustStream()
		assert.Contains(t, f.getLastBody(), "mcp__art__generate_image")
	}
}

func TestRepair_AppliesOnlyToItsProviderAndModel(t *testing.T) {
	t.Parallel()
	f := newFixture(t, services.WireChat, replyRejection("image input is not supported"), replyOK(services.WireChat))
	f.appendInput(newImageMessage("AAAA"))
	f.mustStream()
	for _, test := range []struct {
		provider, model string
		hasImage        bool
	}{{"other", "m", true}, {"p", "m", false}, {"p", "other", true}} {
		f.access.Provider.ID, f.request.Model = test.provider, test.model
		f.mustStream()
		assert.Equal(t, fmt.Sprint(test), bytes.Contains(f.getLastBody(), []byte("AAAA")), test.hasImage)
	}
}

func TestRepair_RejectedImage(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		wire      services.WireAPI
		rejection http.HandlerFunc
	}{
		{services.WireResponses, replyFailed("invalid_base64_image")},
		{services.WireChat, replyStatus(http.StatusInternalServerError, `{"error":{"message":"Failed to load image"}}`)},
		{services.WireAnthropic, replyRejection("messages.2.content.0.image.source.base64: image dimensions exceed the maximum")},
	} {
		f := newRejectingFixture(t, test.wire, "HUGE", test.rejection)
		f.appendInput(newImageMessage("GOOD"), assistantMessage, newImageMessage("HUGE"))
		f.mustStream()
		assert.Contains(t, f.getRepairWarnings(), "rejected an image")
		f.assertRepairIsRemembered()
		assert.Contains(t, f.getLastBody(), "GOOD", "provider rejected it")
	}
}

func TestRepair_RequestTooLargeOmitsOldImagesFirst(t *testing.T) {
	t.Parallel()
	f := newRejectingFixture(t, services.WireChat, "OLDD", replyStatus(http.StatusRequestEntityTooLarge, "<html>"))
	f.appendInput(newImageMessage("OLDD"), assistantMessage, newImageMessage("NEWW"))
	f.mustStream()
	f.assertRepairIsRemembered()
	assert.Contains(t, f.getLastBody(), "NEWW")
}

func TestRepair_RejectedReasoning(t *testing.T) {
	t.Parallel()
	f := newRejectingFixture(t, services.WireResponses, "_stale", replyRejection("Item with id 'rs_stale' not found."))
	reasoning := `{"type":"reasoning","id":"%s","summary":[],"encrypted_content":"x","spindle_origin":"responses/p"}`
	const call = `{"type":"function_call","id":"fc_stale","call_id":"c","name":"run","arguments":"{}"}`
	f.appendInput(fmt.Sprintf(reasoning, "rs_stale"), call)
	f.mustStream()
	assert.Contains(t, f.getRepairWarnings(), "earlier reasoning")
	f.appendInput(fmt.Sprintf(reasoning, "rs_later"), assistantMessage)
	f.assertRepairIsRemembered()
	assert.Contains(t, f.getLastBody(), "rs_later", `"call_id":"c"`)
}

func TestRepair_RejectedItem(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		wire    services.WireAPI
		message string
		items   []string
	}{
		{services.WireResponses, "Invalid 'input[2].content[0].text': string too long.", []string{newUserMessage("BAD")}},
		{services.WireChat, "Invalid 'messages[2].content': string too long.", []string{newUserMessage("BAD")}},
		{services.WireAnthropic, "messages.2.content.0.text: invalid", []string{newUserMessage("BAD")}},
		{services.WireResponses, "Unknown parameter: 'input[3].extra'.", []string{newCall("c1"), newCallOutput("c1", "BAD")}},
		{services.WireChat, "messages.2.content: invalid", []string{newCall("c1"), newCallOutput("c1", "BAD")}},
		{services.WireChat, "duplicate tool call call_BAD", []string{newCall("call_BAD"), newCallOutput("call_BAD", "out")}},
	} {
		f := newRejectingFixture(t, test.wire, "BAD", replyRejection(test.message))
		f.appendInput(slices.Concat([]string{assistantMessage}, test.items, []string{newUserMessage("prompt")})...)
		f.mustStream()
		assert.Contains(t, f.getRepairWarnings(), "an item of this thread's history", test.message)
		f.assertRepairIsRemembered()
		assert.Contains(t, f.getLastBody(), `"hi"`, "seen", "prompt")
	}
}

func TestRepair_RevealedRule(t *testing.T) {
	t.Parallel()
	for message, expected := range map[string]string{
		"Function tools with reasoning_effort are not supported for this model":       `"reasoning_effort":"none"`,
		"Unexpected role 'user' after role 'tool'":                                    `"content":"out"},{"role":"assistant"`,
		"The `reasoning_content` in the thinking mode must be passed back to the API": `"reasoning_content":""`,
		"'tools' : maximum number of items is 2":                                      `}}],"messages"`,
	} {
		f := newFixture(t, services.WireChat, replyRejection(message), replyOK(services.WireChat))
		f.request.Effort, f.request.Tools = "high", newToolsWithOddSchema()
		f.appendInput(newCall("c1"), newCallOutput("c1", "out"), newUserMessage("steer"))
		f.mustStream()
		assert.Contains(t, f.getRepairWarnings(), "[model_providers.p.profile]")
		f.assertRepairIsRemembered()
		assert.Contains(t, f.getLastBody(), expected)
		assert.Equal(t, "the last tool is declared", bytes.Contains(f.getLastBody(), []byte("ODD")), !strings.Contains(message, "maximum"))
	}
}

func TestRepair_IneffectiveRepairLeavesNoTrace(t *testing.T) {
	t.Parallel()
	for message, requestCount := range map[string]int{
		"image generation is disabled": 4, // without the new image, without both, and without the unanswered message
		"tools.0.strict: not allowed":  2, // the last built-in tool
		"input[4].content: too long":   1, // the prompt
		"input[0].content: misplaced":  2,
		"input[99999999999999999999]":  2,
	} {
		f := newFixture(t, services.WireResponses, replyRejection(message))
		f.request.Tools = newToolsWithOddSchema()
		f.appendInput(newImageMessage("OLDD"), assistantMessage, newImageMessage("NEWW"), newUserMessage("prompt"))
		assert.Contains(t, f.mustFail().Message, message)
		assert.Equal(t, message+": request count", len(f.getRequests()), requestCount)
		assert.Equal(t, "events", f.formatEvents(), "")
	}
}

func TestRepair_WarningIsRedacted(t *testing.T) {
	t.Parallel()
	f := newRejectingFixture(t, services.WireChat, "AAAA", replyRejection("key dummy-secret cannot send an image"))
	f.access.Provider.Headers = map[string]string{"Authorization": "Bearer dummy-secret"}
	f.appendInput(newImageMessage("AAAA"))
	f.mustStream()
	assert.Contains(t, f.getRepairWarnings(), "cannot send an image")
	assert.NotContains(t, f.getRepairWarnings()+string(protocol.MustMarshal(f.request.Input)), "dummy-secret")
}

func TestRepair_RejectedBuiltInTool(t *testing.T) {
	t.Parallel()
	tools := []model.Tool{{Name: "exec_command"}, {Name: "view_image"}, {Name: "update_plan"}}
	f := newRejectingFixture(t, services.WireChat, "view_image", replyRejection("Invalid schema for function 'view_image'"))
	f.request.Tools = tools
	f.mustStream()
	assert.Contains(t, f.getRepairWarnings(), "the tool `view_image`")
	f.assertRepairIsRemembered()
	assert.Contains(t, f.getLastBody(), "exec_command", "update_plan")

	f = newRejectingFixture(t, services.WireChat, `"tools"`, replyRejection("tools.0.function: unknown member"))
	f.request.Tools = tools
	assert.Contains(t, f.mustFail().Message, "unknown member")
	assert.Equal(t, "events after an error about every tool", f.formatEvents(), "")
}

func TestRepair_RejectedWebSearch(t *testing.T) {
	t.Parallel()
	for message, wire := range map[string]services.WireAPI{
		"Hosted tool 'web_search_preview' is not supported with this model": services.WireResponses,
		"The use of the web search tool is not supported.":                  services.WireResponses,
		"Unknown parameter: 'tools[3].external_web_access'":                 services.WireResponses,
		"tools.3.web_search_20250305.user_location: unsupported country":    services.WireAnthropic,
	} {
		f := newRejectingFixture(t, wire, "XX", replyRejection(message))
		f.access.Model.WebSearch = true
		f.request.Tools, f.request.WebSearch = newToolsWithOddSchema(), protocol.WebSearchModeLive
		f.request.Search.Location.Country = "XX"
		f.mustStream()
		assert.Contains(t, f.getRepairWarnings(), "rejected web search", message)
		f.assertRepairIsRemembered()
		assert.Contains(t, f.getLastBody(), "exec_command", "ODD")

		f.request.Search.Location.Country = "FR"
		f.mustStream()
		assert.Contains(t, f.getLastBody(), "web_search")
	}
}

func TestRepair_MalformedCallDoesNotOmitItsTool(t *testing.T) {
	t.Parallel()
	const event = `{"error":{"type":"invalid_request_error","code":"tool_use_failed",` +
		`"message":"parameters for tool mcp__art__generate_image did not match schema"}}`
	f := newFixture(t, services.WireChat, replyEvents(event), replyOK(services.WireChat))
	f.request.Tools, f.access.Provider.StreamMaxRetries = newToolsWithOddSchema(), 1
	f.mustStream()
	assert.Equal(t, "warnings", f.getRepairWarnings(), "")
	assert.Contains(t, f.getLastBody(), "ODD")
}
