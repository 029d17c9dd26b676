package terminal

import (
	"regexp"
	"strings"
	"sync"
)

// getEscapePattern matches an ECMA-48 control sequence, a control string such as a window title, or a short escape sequence.
var getEscapePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])?`)
})

// RemoveTerminalControls removes escape sequences, and the text of each line that a carriage return overwrites.
// A CRLF line ending is kept unless hasTTY is set, since it is then the content of a file.
func RemoveTerminalControls(text string, hasTTY bool) string {
	if strings.Contains(text, "\x1b") {
		text = getEscapePattern().ReplaceAllLiteralString(text, "")
	}
	if !strings.Contains(text, "\r") {
		return text
	}
	var result strings.Builder
	for line := range strings.Lines(text) {
		content := strings.TrimRight(line, "\r\n")
		result.WriteString(content[strings.LastIndexByte(content, '\r')+1:])
		if strings.HasSuffix(line, "\r\n") && !hasTTY {
			result.WriteByte('\r')
		}
		if strings.HasSuffix(line, "\n") {
			result.WriteByte('\n')
		}
	}
	return result.String()
}
