package mcp_test

import (
	"testing"

	"spindle/internal/assert"
)

func TestTools_RepeatedCursor(t *testing.T) {
	t.Parallel()
	f := startWithProbe(t, formatStdioTable(t, "s", "required = true", "MODE", "repeat"))
	assert.Equal(t, "tool count", len(f.getTurnTools()), 1)
	assert.Equal(t, "resource count", len(f.getStatus("s").Resources), 1)
}

func TestTools_TaskOnlyToolIsNotOffered(t *testing.T) {
	t.Parallel()
	f := startWithProbe(t, formatStdioTable(t, "s", "required = true", "MODE", "tasks"))
	tools := f.getTurnTools()
	assert.Equal(t, "offered tools", []string{tools["s/required"].Name, tools["s/optional"].Name}, []string{"", "optional"})
	assert.Equal(t, "name in the status", f.getStatus("s").Tools["required"].Name, "required")
}
