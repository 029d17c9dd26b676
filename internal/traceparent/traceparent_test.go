package traceparent_test

import (
	"testing"

	"spindle/internal/assert"
	"spindle/internal/traceparent"
)

func TestParse_ValidAndInvalidHeaders(t *testing.T) {
	const trace, span = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	const ids = "-" + trace + "-" + span
	for text, expected := range map[string]string{
		"00" + ids + "-01":      "00" + ids + "-01",
		"00" + ids + "-00":      "00" + ids + "-00",
		"00" + ids + "-03":      "00" + ids + "-01",
		"01" + ids + "-01-more": "00" + ids + "-01",
	} {
		assert.Equal(t, text, traceparent.Parse(text).String(), expected)
	}
	for _, text := range []string{
		"", "00-abc", "00" + ids, "00" + ids + "-01-more", "ff" + ids + "-01", "00" + ids + "-0A", "00" + ids + "-zz", "00" + ids + "0-01",
		"00-" + trace + "-0000000000000000-01", "00-00000000000000000000000000000000-" + span + "-01",
	} {
		assert.Equal(t, text, traceparent.Parse(text), traceparent.ID{})
	}
}
