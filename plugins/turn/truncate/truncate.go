// Package truncate fits text into a budget of model tokens.
package truncate

import (
	"fmt"

	"spindle/internal/subprocess"
	"spindle/plugins/turn/history"
)

// Middle replaces the middle of text with a marker if text is longer than maxTokens.
func Middle(text string, maxTokens int) string {
	maxBytes := max(maxTokens, 0) * history.BytesPerToken
	if len(text) <= maxBytes {
		return text
	}
	headEnd := subprocess.FindRuneStart(text, maxBytes/2)
	tailStart := subprocess.FindRuneStart(text, len(text)-maxBytes/2)
	return fmt.Sprintf("%s\n…%d tokens truncated…\n%s", text[:headEnd], EstimateTokens(int64(tailStart-headEnd)), text[tailStart:])
}

// EstimateTokens converts a byte count to a token count, rounding up.
func EstimateTokens(byteCount int64) int64 {
	return (byteCount + history.BytesPerToken - 1) / history.BytesPerToken
}
