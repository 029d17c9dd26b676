package mcp

import (
	_ "embed"
	"fmt"
	"strings"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/truncate"
	"spindle/sdk/services"
)

// maxInstructionTokens limits what one server's instructions add to every request.
const maxInstructionTokens = 4000

//go:embed instructions.md
var instructionsPreamble string

// newInstructionsSection returns the context section with the servers' instructions. Its text is empty if no server has any.
// It has the user role, because a server must not get the authority of a developer message.
func newInstructionsSection(definitions []services.McpTool) history.Section {
	var text strings.Builder
	for _, definition := range definitions {
		if instructions := strings.TrimSpace(definition.ServerInstructions); instructions != "" {
			instructions = strings.ReplaceAll(truncate.Middle(instructions, maxInstructionTokens), "</context", `<\/context`)
			fmt.Fprintf(&text, "\n# %s\n\n%s\n", getNamespace(definition), instructions)
		}
	}
	section := history.Section{Name: "MCP servers", Role: history.RoleUser}
	if text.Len() > 0 {
		section.Text = strings.TrimSpace(instructionsPreamble + text.String())
	}
	return section
}
