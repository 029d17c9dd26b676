package terminal_test

import (
	"math/rand/v2"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/terminal"
)

func TestRemoveTerminalControls_PreservesText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	texts := []string{"a", "größe", "[1m", "\t", "\n", "\r\n", "]0;", "\uFEFF"}
	escapes := []string{"", "\x1b[0m", "\x1b[?25l", "\x1b[38;5;1m", "\x1b]8;;file:///a\x1b\\", "\x1b]0;title\a", "\x1b(B", "\x1b7"}
	for range 500 {
		var input, expected string
		for range random.IntN(12) {
			text := texts[random.IntN(len(texts))]
			expected += text
			input += escapes[random.IntN(len(escapes))] + text
		}
		assert.Equal(t, "text", terminal.RemoveTerminalControls(input, false), expected)
	}
}
