//go:build linux

package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest/scripted"
)

// JSON members for thread/start.
const (
	unrestricted     = `"sandbox":"danger-full-access","approvalPolicy":"never"`
	approvalRequired = `"sandbox":"danger-full-access","approvalPolicy":"untrusted"`
	sandboxed        = `"sandbox":"workspace-write","approvalPolicy":"never"`
)

// observedTurn is the state of a turn as one connection has observed it.
type observedTurn struct {
	streamedBytes int // bytes of text
	ended         chan struct{}

	status, failure string // set before ended is closed
}

// trackTurn returns the state of a turn, creating it if necessary. The caller holds c.mu.
func (c *conn) trackTurn(id string) *observedTurn {
	if c.turns[id] == nil {
		c.turns[id] = &observedTurn{ended: make(chan struct{})}
	}
	return c.turns[id]
}

func (c *conn) trackTurnEvents(m client.Message) {
	acknowledged := &c.fixture.ackLog
	switch m.Method {
	case protocol.TurnStartedEvent.Name:
		id := getString(m.Params, "turn", "id")
		c.trackTurn(id)
		acknowledged.recordTurn(getString(m.Params, "threadId"), id, "")
	case protocol.ItemAgentMessageDeltaEvent.Name:
		c.trackTurn(getString(m.Params, "turnId")).streamedBytes += len(getString(m.Params, "delta"))
	case protocol.ItemCompletedEvent.Name:
		item, turn := protocol.Member(m.Params, "item"), getString(m.Params, "turnId")
		key := turn + " " + getString(item, "id")
		if c.completed[key] {
			acknowledged.recordViolation("an item completed twice: %.300s", m.Line)
		}
		c.completed[key] = true
		acknowledged.recordTurn(getString(m.Params, "threadId"), turn, getItemMarker(item))
	case protocol.TurnCompletedEvent.Name:
		id := getString(m.Params, "turn", "id")
		turn := c.trackTurn(id)
		if isClosed(turn.ended) {
			acknowledged.recordViolation("a turn ended twice: %.300s", m.Line)
			return
		}
		turn.status, turn.failure = getString(m.Params, "turn", "status"), getString(m.Params, "turn", "error", "message")
		acknowledged.recordTurnEnd(getString(m.Params, "threadId"), id, turn.status)
		close(turn.ended)
	}
}

// getItemMarker returns a substring that identifies item in a stored turn, or "".
func getItemMarker(item protocol.Raw) string {
	switch getString(item, "type") {
	case "agentMessage":
		text, _, _ := strings.Cut(getString(item, "text"), "\n") // the first line contains nothing that JSON escapes
		return strings.Clone(text)
	case "commandExecution", "fileChange", "mcpToolCall":
		return getString(item, "id")
	}
	return ""
}

func (c *conn) getStreamedBytes(turn string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.trackTurn(turn).streamedBytes
}

// describePendingWork names a request without a response or a turn that has not ended, or returns "".
func (c *conn) describePendingWork() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ids := slices.Sorted(maps.Keys(c.pendingResponses)); len(ids) > 0 {
		return fmt.Sprintf("%d requests have no response, such as %s", len(ids), ids[0])
	}
	for id, turn := range c.turns {
		if !isClosed(turn.ended) {
			return "turn " + id + " did not end"
		}
	}
	return ""
}

func (c *conn) tryStartThread(members string) (string, error) {
	result, err := c.tryCall("thread/start", `{"cwd":%q,%s}`, c.fixture.work, members)
	return getString(result, "thread", "id"), err
}

func (c *conn) startThread(members string) string {
	c.fixture.t.Helper()
	id, err := c.tryStartThread(members)
	assert.NoError(c.fixture.t, err)
	return id
}

// beginTurn sends turn/start and returns a function that waits for the turn's id.
func (c *conn) beginTurn(thread, prompt string) (wait func() (string, error)) {
	answer := c.beginCall("turn/start", `{"threadId":%q,"input":[{"type":"text","text":%q}]}`, thread, prompt)
	return func() (string, error) {
		result, err := answer()
		if err != nil {
			return "", err
		}
		id := getString(result, "turn", "id")
		c.fixture.ackLog.recordTurn(thread, id, prompt)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.trackTurn(id)
		return id, nil
	}
}

func (c *conn) startTurn(thread, prompt string) string {
	c.fixture.t.Helper()
	id, err := c.beginTurn(thread, prompt)()
	assert.NoError(c.fixture.t, err)
	return id
}

func (c *conn) waitForTurnEnd(id string) (*observedTurn, error) {
	c.mu.Lock()
	turn := c.trackTurn(id)
	c.mu.Unlock()
	select {
	case <-turn.ended:
	case <-c.client.Done():
		if !isClosed(turn.ended) {
			return nil, c.client.Err()
		}
	case <-time.After(*waitTimeout):
		return nil, fmt.Errorf("turn %s did not end", id)
	}
	return turn, nil
}

// expectTurnStatus waits for a turn, which must end with one of the statuses.
func (c *conn) expectTurnStatus(id string, statuses ...string) *observedTurn {
	c.fixture.t.Helper()
	turn, err := c.waitForTurnEnd(id)
	assert.NoError(c.fixture.t, err)
	if !slices.Contains(statuses, turn.status) {
		c.fixture.t.Fatalf("turn %s ended %s (%s), expected %v", id, turn.status, turn.failure, statuses)
	}
	return turn
}

// runTurn runs a turn that must complete.
func (c *conn) runTurn(thread string, steps ...scripted.Step) string {
	c.fixture.t.Helper()
	id := c.startTurn(thread, c.fixture.newPrompt(steps...))
	c.expectTurnStatus(id, "completed")
	return id
}

// assertThreadUsable runs a turn that must complete.
func (c *conn) assertThreadUsable(thread string) {
	c.fixture.t.Helper()
	c.runTurn(thread, scripted.Say("still ", "here"))
}
