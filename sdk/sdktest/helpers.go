package sdktest

import (
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
)

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	assert.NoError(t, err)
}

// JSON encodes a value.
func JSON(t testing.TB, value any) string {
	t.Helper()
	data, err := protocol.Marshal(value)
	Must(t, err)
	return string(data)
}

// WriteFile writes a file, and creates its parent directories.
func WriteFile(t testing.TB, path, content string) {
	t.Helper()
	assert.WriteFile(t, path, content)
}

// ReadFile returns a file's content.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	return assert.ReadFile(t, path)
}

// WaitUntil polls until condition returns true, and fails the test after [Timeout].
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	assert.WaitUntil(t, description, condition)
}

// Text returns the turn input that consists of prompt.
func Text(prompt string) []protocol.UserInput {
	return []protocol.UserInput{&protocol.UserInputText{Text: prompt}}
}

// StartThread starts a thread and returns its id.
func (c *Conn) StartThread(params protocol.ThreadStartParams) string {
	c.t.Helper()
	return Call(c, protocol.ThreadStart, params).Thread.ID
}

// StartTurn starts a turn and returns its id.
func (c *Conn) StartTurn(threadID, prompt string) string {
	c.t.Helper()
	return Call(c, protocol.TurnStart, protocol.TurnStartParams{ThreadID: threadID, Input: Text(prompt)}).Turn.ID
}

// AwaitTurn waits for a turn to end with any status, and returns it.
func (c *Conn) AwaitTurn(turnID string) protocol.Turn {
	c.t.Helper()
	return Await(c, protocol.TurnCompletedEvent, func(n protocol.TurnCompletedNotification) bool { return n.Turn.ID == turnID }).Turn
}

// RunTurn runs a turn that must complete.
func (c *Conn) RunTurn(threadID, prompt string) protocol.Turn {
	c.t.Helper()
	turn := c.AwaitTurn(c.StartTurn(threadID, prompt))
	if turn.Status != protocol.TurnStatusCompleted {
		c.t.Fatalf("the turn ended with status %s: %s", turn.Status, JSON(c.t, turn.Error))
	}
	return turn
}
