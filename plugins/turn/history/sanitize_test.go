package history_test

import (
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/history"
	"spindle/sdk/protocol"
)

func TestSanitizeItem_DiscardsClientKind(t *testing.T) {
	t.Parallel()
	for _, members := range []string{
		`"type":"message","role":"user","content":[]`,
		`"type":"message","role":"assistant","content":[]`,
		`"type":"function_call_output","call_id":"c","output":""`,
	} {
		for _, kind := range []string{`"section"`, `"summary"`, `7`} {
			raw, err := history.SanitizeItem(protocol.Raw(`{` + members + `,"spindle_kind":` + kind + `}`))
			assert.NoError(t, err)
			assert.NotContains(t, raw, kind)
			assert.Equal(t, "IsSection of "+string(raw), history.ParseItem(raw).IsSection(), false)
		}
	}
}
