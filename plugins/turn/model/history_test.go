package model_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func TestHistory_ImportedItemsAreNormalized(t *testing.T) {
	t.Parallel()
	f := newFixture(t, services.WireResponses, replyOK(services.WireResponses))
	f.request.Model, f.access.Model.Known = "gpt-oss-20b", true
	f.appendInput(
		`{"type":"reasoning","summary":[],"encrypted_content":"foreign"}`,
		`{"type":"tool_search_call","call_id":"s","arguments":{"query":"x"}}`, `{"type":"tool_search_output","call_id":"s","tools":[]}`,
		`{"type":"custom_tool_call","call_id":"p","name":"apply_patch","input":"*** Begin"}`,
		`{"type":"function_call","call_id":"truncated","name":"run","arguments":"{\"cmd"}`,
		`{"role":"user","content":"steer"}`, `{"type":"custom_tool_call_output","call_id":"p","output":"done"}`,
		newCallOutput("orphan", "x"),
	)
	f.mustStream()
	assertJSONEqual(t, protocol.Member(f.getLastBody(), "input"), "["+strings.Join([]string{
		newUserMessage("hi"), `{"type":"function_call","call_id":"p","name":"apply_patch","arguments":"{\"input\":\"*** Begin\"}"}`,
		newCall("truncated"), newCallOutput("p", "done"), newCallOutput("truncated", "aborted"), newUserMessage("steer"),
	}, ",")+"]")
}

func TestHistory_ReasoningIsSentOnlyToItsOrigin(t *testing.T) {
	t.Parallel()
	origin := newFixture(t, services.WireAnthropic, replyEvents(anthropicEvents...))
	origin.mustStream()
	for _, wire := range wireAPIs {
		other := newFixture(t, wire, replyOK(wire))
		other.access.Provider.ID, other.access.Model.WebSearch, other.request = "other", true, origin.request
		other.mustStream()
		assert.NotContains(t, other.getLastBody(), "signed", "spindle")
		assert.Contains(t, other.getLastBody(), `"ab"`)
	}
}

func TestHistory_RejectedContentIsOmitted(t *testing.T) {
	t.Parallel()
	for rejectedText, rejection := range map[string]http.HandlerFunc{
		"AAAA":   replyStatus(http.StatusInternalServerError, `{"error":{"message":"image input is not supported"}}`),
		"signed": replyStatus(http.StatusBadRequest, "{\"error\":{\"message\":\"Invalid `signature` in `thinking` block\"}}"),
	} {
		f := newFixture(t, services.WireAnthropic, replyEvents(anthropicEvents...), rejection, replyOK(services.WireAnthropic))
		f.access.Provider.StreamMaxRetries = 1
		f.mustStream()
		f.appendInput(imageOutput)
		f.mustStream()
		f.mustStream()
		for i, request := range f.getRequests()[1:] {
			assert.Equal(t, fmt.Sprintf("request %d contains %q", i, rejectedText), bytes.Contains(request.body, []byte(rejectedText)),
				i == 0)
		}
		assert.Contains(t, f.formatEvents(), "repaired")
	}
}

func newRandomItem(random *rand.Rand, index int, origin string) string {
	earlierCallID := fmt.Sprint("c.", index-random.IntN(4))
	return []string{
		newUserMessage("u\n"), newUserMessage(""), `{"type":"message","role":"developer","content":"d"}`,
		`{"role":"assistant","content":"a"}`,
		newCall(fmt.Sprint("c.", index)), newCall(fmt.Sprint("c.", index)), newCallOutput(earlierCallID, "o"),
		newCallOutput(earlierCallID, ""),
		strings.Replace(imageOutput, "c1", earlierCallID, 1), `{"type":"unknown"}`, `[]`,
		`{"type":"reasoning","summary":[],"spindle_form":"thinking","spindle_origin":"` + origin + `"}`,
	}[random.IntN(12)]
}

func TestHistory_RandomItemsGiveValidRequest(t *testing.T) {
	t.Parallel()
	for _, wire := range wireAPIs {
		f, random := newFixture(t, wire, replyOK(wire)), rand.New(rand.NewPCG(5, 6))
		for range 150 {
			history := slices.Clone(f.request.Input[:random.IntN(len(f.request.Input)+1)])
			for range random.IntN(10) {
				history = append(history, protocol.Raw(newRandomItem(random, len(history), string(wire)+"/p")))
			}
			f.request.Input = slices.Clip(history)
			f.mustStream()
			cachedBody, cache := f.getLastBody(), f.request.Cache
			f.request.Input, f.request.Cache = slices.Clip(history), nil
			f.mustStream()
			f.request.Input, f.request.Cache = history, cache
			if !bytes.Equal(cachedBody, f.getLastBody()) {
				t.Fatalf("%s: the request differs with and without the cache:\n%s\n%s", wire, cachedBody, f.getLastBody())
			}
			if violation := findViolation(wire, cachedBody); violation != "" {
				t.Fatalf("%s: %s in %s", wire, violation, cachedBody)
			}
		}
	}
}

// entry has the members that the checks need from a message, item or content block of any API.
type entry struct {
	Type       string       `json:"type"`
	Role       string       `json:"role"`
	ID         string       `json:"id"`
	CallID     string       `json:"call_id"`
	ToolCallID string       `json:"tool_call_id"`
	ToolUseID  string       `json:"tool_use_id"`
	Calls      []entry      `json:"tool_calls"`
	Content    protocol.Raw `json:"content"`
}

// findViolation returns the first ordering rule of the providers that the request body violates, or "".
func findViolation(wire services.WireAPI, body []byte) string {
	var request struct {
		Input    []entry `json:"input"`
		Messages []entry `json:"messages"`
	}
	if err := protocol.Unmarshal(body, &request); err != nil {
		return err.Error()
	}
	var calls, outputIDs []string
	previousRole := ""
	for _, message := range append(request.Input, request.Messages...) {
		var blocks []entry
		_ = protocol.Unmarshal(message.Content, &blocks) // string content has no blocks
		for _, element := range slices.Concat([]entry{message}, message.Calls, blocks) {
			if element.Type == "function_call" || element.Type == "function" || element.Type == "tool_use" {
				calls = append(calls, element.CallID+element.ID)
			} else if id := element.CallID + element.ToolCallID + element.ToolUseID; id != "" {
				outputIDs = append(outputIDs, id)
			}
		}
		if message.Role == "user" && !slices.Equal(calls, outputIDs) {
			return "a user message precedes a call output"
		}
		if wire != services.WireResponses && message.Role != "tool" && message.Role == previousRole {
			return "the roles do not alternate"
		}
		if wire == services.WireAnthropic && (len(blocks) == 0 || blocks[len(blocks)-1].Type == "thinking") {
			return "a message is empty or ends in thinking"
		}
		previousRole = message.Role
	}
	if !slices.Equal(calls, outputIDs) || wire != services.WireResponses && previousRole == "assistant" {
		return "the request ends with an assistant message or a call without an output"
	}
	return ""
}

func BenchmarkStream_MegabyteHistory(b *testing.B) {
	for _, wire := range wireAPIs {
		b.Run(string(wire), func(b *testing.B) {
			f := newFixture(b, wire, replyOK(wire))
			for i := range 500 {
				f.appendInput(newCall(fmt.Sprint(i)), newCallOutput(fmt.Sprint(i), strings.Repeat("a line\n", 250)))
			}
			history := slices.Clip(f.request.Input)
			for b.Loop() {
				f.request.Input, f.received = history, nil
				f.mustStream()
			}
		})
	}
}

// discardingSource is a source that ignores events.
type discardingSource struct{ *fixture }

func (discardingSource) HandleEvent(model.Event) {}

func BenchmarkDelta(b *testing.B) {
	const deltas = 20_000
	for _, wire := range wireAPIs {
		b.Run(string(wire), func(b *testing.B) {
			stream := "data: " + strings.Join(newTextEvents(wire, deltas), "\n\ndata: ") + "\n\n"
			source := discardingSource{newFixture(b, wire, replyStatus(http.StatusOK, stream))}
			for b.Loop() {
				if _, err := client.Stream(b.Context(), source); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*deltas), "ns/delta")
		})
	}
}

func TestHistory_EmptyTextPartHasTextMember(t *testing.T) {
	t.Parallel()
	f := newFixture(t, services.WireResponses, replyOK(services.WireResponses))
	f.appendInput(`{"role":"user","content":""}`)
	f.mustStream()
	assertJSONEqual(t, protocol.Member(f.getLastBody(), "input"), "["+newUserMessage("hi")+","+newUserMessage("")+"]")
}
