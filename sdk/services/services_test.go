package services_test

import (
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func TestGetMessageText_ByItemType(t *testing.T) {
	prompt := &protocol.ThreadItemUserMessage{Content: []protocol.UserInput{
		&protocol.UserInputText{Text: "first"}, &protocol.UserInputImage{}, &protocol.UserInputText{Text: "second"},
	}}
	assert.Equal(t, "user message", services.GetMessageText(prompt), "first\nsecond")
	assert.Equal(t, "agent message", services.GetMessageText(&protocol.ThreadItemAgentMessage{Text: "done"}), "done")
	assert.Equal(t, "tool call", services.GetMessageText(&protocol.ThreadItemMcpToolCall{Tool: "read"}), "")
}

func TestIsBuiltInTool_MatchesWholeNames(t *testing.T) {
	for name, expected := range map[string]bool{"exec_command": true, "web_search": true, "exec": false, "read_file": false, "": false} {
		assert.Equal(t, name, services.IsBuiltInTool(name), expected)
	}
}
