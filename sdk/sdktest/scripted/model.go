// Package scripted is a fake model for tests and benchmarks. It serves scripted responses over the Responses API on a
// loopback address.
package scripted

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"spindle/sdk/protocol"
)

// Model is a running server. Close it when done.
type Model struct {
	server *httptest.Server
	lastID atomic.Int64

	mu                sync.Mutex
	queue             [][]Step
	script            func(Request) []Step
	requests          []Request
	recordingDisabled bool
}

// Request is one request to the model.
type Request struct {
	Header http.Header
	Body   protocol.Raw
}

// Start starts a model with no responses. A request for which none is scripted gets status 400.
func Start() *Model {
	m := &Model{}
	m.server = httptest.NewServer(http.HandlerFunc(m.serve))
	return m
}

// Close stops the server and aborts its open responses.
func (m *Model) Close() {
	m.server.CloseClientConnections()
	m.server.Close()
}

// URL is the provider's base_url.
func (m *Model) URL() string { return m.server.URL + "/v1" }

// Config returns a config.toml that uses the model and no outside service. It
// has dotted keys only, so that more keys or tables can follow.
func (m *Model) Config() string {
	return fmt.Sprintf(`model = "gpt-5.5"
model_provider = "local"
chatgpt_base_url = "%s/"
check_for_update_on_startup = false
analytics.enabled = false
model_providers.local.name = "local"
model_providers.local.base_url = %q
model_providers.local.wire_api = "responses"
`, m.server.URL, m.URL())
}

// Reply queues one response.
func (m *Model) Reply(steps ...Step) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queue = append(m.queue, steps)
}

// Script sets the function that produces a response when the queue is empty. It may be called concurrently.
func (m *Model) Script(script func(Request) []Step) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.script = script
}

// Requests returns the requests received so far.
func (m *Model) Requests() []Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

// Forget discards the recorded requests and disables recording, which bounds memory in long runs.
func (m *Model) Forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.recordingDisabled, m.requests = true, nil
}

func (m *Model) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil || r.Method != http.MethodPost || !strings.HasSuffix(r.URL.Path, "/responses") {
		http.NotFound(w, r)
		return
	}
	response := &Response{model: m, writer: w, disconnected: r.Context().Done(), totalTokens: 150}
	for _, step := range m.getSteps(Request{Header: r.Header, Body: body}) {
		step(response)
		if response.ended {
			return
		}
	}
	response.complete()
}

func (m *Model) getSteps(request Request) []Step {
	m.mu.Lock()
	if !m.recordingDisabled {
		m.requests = append(m.requests, request)
	}
	script := m.script
	if len(m.queue) > 0 {
		steps := m.queue[0]
		m.queue = m.queue[1:]
		script = func(Request) []Step { return steps }
	}
	m.mu.Unlock()
	if script == nil {
		return []Step{Status(http.StatusBadRequest, `{"error":{"message":"the scripted model has no reply left"}}`)}
	}
	return script(request)
}

// Item is an entry of a request's input.
type Item struct {
	Type    string       `json:"type"`
	Role    string       `json:"role"`
	Name    string       `json:"name"`
	CallID  string       `json:"call_id"`
	Content protocol.Raw `json:"content"`
	Output  protocol.Raw `json:"output"`
}

// Input returns the request's input items; none if the body is malformed.
func (r Request) Input() []Item {
	var body struct {
		Input []Item `json:"input"`
	}
	if err := protocol.Unmarshal(r.Body, &body); err != nil {
		return nil
	}
	return body.Input
}

// Last returns the last input item.
func (r Request) Last() Item {
	if input := r.Input(); len(input) > 0 {
		return input[len(input)-1]
	}
	return Item{}
}

// IsOutput reports whether the item is a tool's output.
func (i Item) IsOutput() bool { return strings.HasSuffix(i.Type, "_output") }

// Text joins the text of a message, or of a tool's output.
func (i Item) Text() string {
	content := i.Content
	if i.IsOutput() {
		content = i.Output
	}
	var parts []struct {
		Text string `json:"text"`
	}
	if err := protocol.Unmarshal(content, &parts); err != nil {
		return protocol.Text(content)
	}
	var text strings.Builder
	for _, part := range parts {
		text.WriteString(part.Text)
	}
	return text.String()
}
