package conformance

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

// startupNotifications may be sent by either program at startup and are ignored unless a step expects them.
var startupNotifications = []string{"configWarning", "remoteControl/status/changed"}

// message is a message from the server, classified by the verb of the step that would expect it.
type message struct {
	index        int
	verb, method string
	id           string
	value        any
	isConsumed   bool
	isDuplicate  bool // it duplicates the previous status of its thread, so no step has to expect it
}

// inbox holds the messages that one server process has sent.
type inbox struct {
	requestMethods  map[string]string // by request id
	messages        []*message
	latest          *message // the message matched by the latest ordered step
	serverRequestID string   // the id of the latest server request that a step matched
}

// receiveMessages validates each new message against the schemas and returns all messages received so far.
func (r *scenarioRun) receiveMessages() []*message {
	for _, sent := range r.server.Messages()[len(r.inbox.messages):] {
		m := r.parseMessage(sent)
		m.index = len(r.inbox.messages)
		m.isDuplicate = r.name == codex && r.inbox.isDuplicateStatus(m)
		r.inbox.messages = append(r.inbox.messages, m)
		for _, schema := range r.schemas {
			if err := schema.validateMessage(m); err != nil {
				r.t.Errorf("%s: %s %s violates %s: %v", r.scenario.path, m.verb, m.method, schema.name, err)
			}
		}
	}
	return r.inbox.messages
}

// isDuplicateStatus detects a repeated thread/status/changed, which Codex sends under CPU load.
func (in *inbox) isDuplicateStatus(m *message) bool {
	if m.method != protocol.ThreadStatusChangedEvent.Name {
		return false
	}
	for _, earlier := range slices.Backward(in.messages) {
		if earlier.method == m.method && getMember(earlier.value, "threadId") == getMember(m.value, "threadId") {
			return reflect.DeepEqual(earlier.value, m.value)
		}
	}
	return false
}

// isStaleDuplicate reports whether m is a duplicate that precedes the latest matched message.
func (in *inbox) isStaleDuplicate(m *message) bool {
	return m.isDuplicate && in.latest != nil && m.index < in.latest.index
}

func (r *scenarioRun) parseMessage(sent client.Message) *message {
	m, json := &message{verb: notification, method: sent.Method, id: string(sent.ID)}, sent.Params
	switch {
	case sent.IsRequest():
		m.verb = serverRequest
	case sent.Error != nil:
		m.verb, json = errorResponse, protocol.Member(sent.Line, "error")
	case sent.Method == "":
		m.verb, json = result, sent.Result
	}
	if sent.Method == "" {
		m.method = r.inbox.requestMethods[m.id]
		m.isConsumed = !strings.HasPrefix(m.id, `"`) // a numeric id belongs to a request of the test harness
		if m.method == "" {
			m.method = strings.Trim(m.id, `"`)
		}
	}
	m.value = decodeJSON(r.t, string(json))
	switch {
	case r.name == codex:
		removeLogPaths(m.value)
	case m.verb == errorResponse:
		r.removeErrorExtensions(m)
	}
	return m
}

// removeLogPaths removes the path of each thread's log file, which only Codex reports.
func removeLogPaths(value any) {
	switch value := value.(type) {
	case object:
		if value["sessionId"] != nil && value["cliVersion"] != nil {
			delete(value, "path")
		}
		for _, inner := range value {
			removeLogPaths(inner)
		}
	case []any:
		for _, inner := range value {
			removeLogPaths(inner)
		}
	}
}

// removeErrorExtensions removes the members that Spindle adds to an error's data: kind, which is required, and path.
func (r *scenarioRun) removeErrorExtensions(m *message) {
	data, _ := m.value.(object)["data"].(object)
	if data["kind"] == nil && !strings.HasPrefix(m.method, "mcpServer/") { // an MCP server's error is forwarded unchanged
		r.t.Errorf("%s: an error of %s has no data.kind", r.scenario.path, m.method)
	}
	delete(data, "kind")
	delete(data, "path")
	if len(data) == 0 {
		delete(m.value.(object), "data")
	}
}

func (r *scenarioRun) expectMessage(s step) {
	m, mismatches := r.findMessage(s)
	if m == nil {
		r.reportFailure(s, "missing: %.200s", s.text)
		return
	}
	// Codex writes responses and notifications from different tasks, so their relative order varies under CPU load.
	if !s.isUnordered && (r.name != codex || !isResponse(s.verb)) {
		if latest := r.inbox.latest; latest != nil && m.index < latest.index {
			mismatches = append(mismatches, "it arrived before "+latest.verb+" "+latest.method)
		}
		r.inbox.latest = m
	}
	if mismatches != nil {
		r.reportFailure(s, "%s %s:\n%s", m.verb, m.method, strings.Join(mismatches, "\n"))
	}
}

// findMessage consumes the first message that is a candidate for s. If s is unordered or its method is ignored,
// candidates whose value does not match are skipped.
func (r *scenarioRun) findMessage(s step) (found *message, mismatches []string) {
	json, partial := s.getValue()
	var expected any = "$any"
	if json != "" {
		expected = decodeJSON(r.t, json)
	}
	skipsMismatches := s.isUnordered || r.isIgnored(s.method())
	var names bindings
	r.waitUntil(func() bool {
		for _, m := range r.receiveMessages() {
			if m.isConsumed || r.inbox.isStaleDuplicate(m) || !r.isCandidate(m, s, expected) {
				continue
			}
			found, names = m, maps.Clone(r.names)
			mismatches = names.match("", expected, m.value, partial)
			if m.verb != s.verb {
				mismatches = []string{encodeJSON(m.value) + ", expected " + s.verb}
			}
			if mismatches == nil || !skipsMismatches && !m.isDuplicate {
				return true
			}
		}
		return false
	})
	if found != nil {
		found.isConsumed, r.names = true, names
		if found.verb == serverRequest {
			r.inbox.serverRequestID = found.id
		}
	}
	return found, mismatches
}

// isCandidate compares only the method, thread and item type, so that one wrong value is reported as one mismatch.
func (r *scenarioRun) isCandidate(m *message, s step, expected any) bool {
	if m.method != s.method() || isResponse(m.verb) != isResponse(s.verb) {
		return false
	}
	for _, path := range [][]string{{"threadId"}, {"item", "type"}} {
		expectedPart := getMember(expected, path...)
		if expectedPart == nil || m.verb == errorResponse {
			continue
		}
		if maps.Clone(r.names).match("", expectedPart, getMember(m.value, path...), true) != nil {
			return false
		}
	}
	return true
}

func getMember(value any, path ...string) any {
	for _, name := range path {
		members, _ := value.(object)
		value = members[name]
	}
	return value
}

func (r *scenarioRun) isIgnored(method string) bool {
	ignored := slices.Clone(startupNotifications)
	for _, s := range r.scenario.steps {
		if s.verb == "ignore" && s.isFor(r.name) {
			ignored = append(ignored, strings.Fields(s.rest)...)
		}
	}
	return slices.ContainsFunc(ignored, func(name string) bool {
		prefix, open := strings.CutSuffix(name, "*")
		return method == name || open && strings.HasPrefix(method, prefix)
	})
}

func (r *scenarioRun) listUnexpected() []*message {
	return slices.DeleteFunc(slices.Clone(r.receiveMessages()), func(m *message) bool {
		return m.isConsumed || m.isDuplicate || m.verb == notification && r.isIgnored(m.method)
	})
}
