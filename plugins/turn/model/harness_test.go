package model_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/model/anthropic"
	"spindle/plugins/turn/model/chat"
	"spindle/plugins/turn/model/responses"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

var client = model.NewClient(map[services.WireAPI]model.Provider{
	services.WireResponses: responses.NewProvider(),
	services.WireChat:      chat.NewProvider(),
	services.WireAnthropic: anthropic.NewProvider(),
})

var wireAPIs = []services.WireAPI{services.WireResponses, services.WireChat, services.WireAnthropic}

// fixture is a [model.Source] that appends completed items to its input, as a turn
// does, and the HTTP handler of its scripted provider.
type fixture struct {
	t       testing.TB
	access  services.Access
	request model.Request
	refresh func() (services.Access, error)
	events  []model.Event
	onEvent func(model.Event)

	lastHeaders http.Header

	mu       sync.Mutex
	replies  []http.HandlerFunc // one for each request; the last one also serves all later requests
	received []receivedRequest
}

type receivedRequest struct {
	*http.Request
	body       protocol.Raw
	receivedAt time.Time
}

func newUnconnectedFixture(t testing.TB, wire services.WireAPI, replies []http.HandlerFunc) *fixture {
	f := &fixture{t: t, replies: replies, request: model.Request{Model: "m", ThreadID: "thread-1", Cache: new(model.EncodingCache)}}
	f.access.Provider = services.Provider{ID: "p", WireAPI: wire}
	f.appendInput(newUserMessage("hi"))
	return f
}

// newFixture returns a fixture whose provider listens on loopback.
func newFixture(t testing.TB, wire services.WireAPI, replies ...http.HandlerFunc) *fixture {
	f := newUnconnectedFixture(t, wire, replies)
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	f.access.Provider.BaseURL = server.URL + "/v1"
	return f
}

// newInMemoryFixture returns a fixture whose provider is on an in-memory network, for package synctest. It
// replaces the transport of [model.HTTPClient], so its test must not be parallel.
func newInMemoryFixture(t testing.TB, wire services.WireAPI, replies ...http.HandlerFunc) *fixture {
	f := newUnconnectedFixture(t, wire, replies)
	server := httptest.NewTestServer(t, f)
	original := model.HTTPClient().Transport
	model.HTTPClient().Transport = server.Client().Transport
	t.Cleanup(func() { model.HTTPClient().Transport = original })
	f.access.Provider.BaseURL = server.URL + "/v1"
	return f
}

func (f *fixture) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	f.mu.Lock()
	f.received = append(f.received, receivedRequest{r, body, time.Now()})
	reply := f.replies[min(len(f.received), len(f.replies))-1]
	f.mu.Unlock()
	reply(w, r)
}

func (f *fixture) GetAccess(_ context.Context, rejected string) (services.Access, error) {
	if rejected != "" {
		return f.refresh()
	}
	return f.access, nil
}

func (f *fixture) BuildRequest(context.Context) (model.Request, error) { return f.request, nil }

func (f *fixture) HandleEvent(event model.Event) {
	if event.Kind == model.ResponseHeaders {
		f.lastHeaders = event.Headers
		return
	}
	f.events = append(f.events, event)
	if event.Kind == model.ItemDone || event.Kind == model.Repaired {
		f.appendInput(string(event.Item))
	}
	if f.onEvent != nil {
		f.onEvent(event)
	}
}

func (f *fixture) appendInput(items ...string) {
	for _, item := range items {
		f.request.Input = append(f.request.Input, protocol.Raw(item))
	}
}

func (f *fixture) mustStream() model.Result {
	f.t.Helper()
	result, err := client.Stream(f.t.Context(), f)
	assert.NoError(f.t, err)
	return result
}

func (f *fixture) getRequests() []receivedRequest {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.received
}

func (f *fixture) getLastBody() protocol.Raw { return f.getRequests()[len(f.getRequests())-1].body }

// formatEvents checks the invariants of [model.Event], and returns the events separated by "|":
// "+TYPE" for ItemAdded, "-TYPE" for ItemDone, and the text of a delta or retry.
func (f *fixture) formatEvents() string {
	f.t.Helper()
	var steps []string
	open := map[string]bool{}
	for _, event := range f.events {
		kind := protocol.Text(protocol.Member(event.Item, "type"))
		switch event.Kind {
		case model.Retrying:
			steps = append(steps, event.Err.Message)
			continue
		case model.Repaired:
			steps = append(steps, "repaired")
			continue
		case model.ItemAdded:
			open[event.ItemID] = true
			steps = append(steps, "+"+kind)
		case model.ItemDone:
			delete(open, event.ItemID)
			steps = append(steps, "-"+kind)
		default:
			if !open[event.ItemID] {
				f.t.Errorf("delta for item %q, which is not open", event.ItemID)
			}
			steps = append(steps, event.Delta)
		}
		if event.ItemID == "" || event.Item != nil && !event.Item.IsValid(protocol.Lenient) {
			f.t.Errorf("event has no id or a malformed item: %+v", event)
		}
	}
	return strings.Join(steps, "|")
}

func replyEvents(data ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, element := range data {
			fmt.Fprintf(w, "data: %s\n\n", element)
		}
	}
}

func replyStatus(code int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	}
}

const chatStopEvent = `{"choices":[{"delta":{},"finish_reason":"stop"}]}`

// newTextEvents returns the event data of a complete response that has deltaCount text deltas.
func newTextEvents(wire services.WireAPI, deltaCount int) []string {
	var prefix, suffix []string
	var delta string
	switch wire {
	case services.WireChat:
		delta = `{"id":"c","object":"chat.completion.chunk","model":"m",` +
			`"choices":[{"index":0,"delta":{"content":"ok"},"finish_reason":null}]}`
		suffix = []string{chatStopEvent, "[DONE]"}
	case services.WireAnthropic:
		prefix = []string{`{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`}
		delta = `{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"ok"}}`
		suffix = newAnthropicStop(`{"stop_reason":"end_turn"}`)
	default:
		delta = `{"type":"response.output_text.delta","sequence_number":4,` +
			`"item_id":"msg_1","output_index":0,"content_index":0,"delta":"ok"}`
		suffix = []string{`{"type":"response.completed","response":{}}`}
	}
	return slices.Concat(prefix, slices.Repeat([]string{delta}, deltaCount), suffix)
}

func replyOK(wire services.WireAPI) http.HandlerFunc { return replyEvents(newTextEvents(wire, 1)...) }

func newUserMessage(text string) string {
	return fmt.Sprintf(`{"type":"message","role":"user","content":[{"type":"input_text","text":%q}]}`, text)
}

func newCall(id string) string {
	return fmt.Sprintf(`{"type":"function_call","call_id":%q,"name":"run","arguments":"{}"}`, id)
}

func newCallOutput(id, text string) string {
	return fmt.Sprintf(`{"type":"function_call_output","call_id":%q,"output":%q}`, id, text)
}

// assertJSONEqual compares two JSON values in canonical form.
func assertJSONEqual(t testing.TB, actual protocol.Raw, expected string) {
	t.Helper()
	canonicalActual, canonicalExpected := actual.Clone(), protocol.Raw(expected)
	assert.NoError(t, canonicalActual.Canonicalize())
	assert.NoError(t, canonicalExpected.Canonicalize())
	assert.Equal(t, "JSON", string(canonicalActual), string(canonicalExpected))
}
