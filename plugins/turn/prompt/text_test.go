package prompt

import (
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/history"
	"spindle/sdk/protocol"
)

func TestClassifyMessage_RowsWithoutKind(t *testing.T) {
	for content, expected := range map[string]history.Kind{
		"<context name=\"mode\">\nplan\n</context>": history.KindSection,
		loadPrompt("summary") + "\n\nnotes":         history.KindSummary,
		loadPrompt("turn_aborted"):                  history.KindAborted,
		"a prompt":                                  history.KindText,
	} {
		row := `{"type":"message","role":"user","content":[{"type":"input_text","text":` + string(protocol.MustMarshal(content)) + `}]}`
		assert.Equal(t, content, ClassifyMessage(history.ParseItem(protocol.Raw(row))), expected)
	}
}
