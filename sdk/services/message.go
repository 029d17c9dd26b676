package services

import (
	"strings"

	"spindle/sdk/protocol"
)

// GetMessageText returns the text of an agent message, or the text parts of a user message joined
// by newlines. It returns "" for any other item.
func GetMessageText(item protocol.ThreadItem) string {
	switch message := item.(type) {
	case *protocol.ThreadItemAgentMessage:
		return message.Text
	case *protocol.ThreadItemUserMessage:
		var parts []string
		for _, input := range message.Content {
			if text, ok := input.(*protocol.UserInputText); ok {
				parts = append(parts, text.Text)
			}
		}
		return strings.Join(parts, "\n")
	}
	return ""
}
