package mcp

import (
	"encoding/json/jsontext"
	"slices"
	"strings"

	"spindle/sdk/protocol"
)

// minBinaryDataLength is the length from which a block's Base64 data cannot occur in structuredContent by chance.
const minBinaryDataLength = 64

// formatStructuredContent returns the text that gives the model result's structuredContent, or "" if its content already does.
func formatStructuredContent(result protocol.McpToolCallResult) string {
	if protocol.IsNull(result.StructuredContent) || isRepeatedInContent(result) {
		return ""
	}
	text := string(result.StructuredContent)
	for _, block := range result.Content {
		if data := protocol.Text(protocol.Member(block, "data")); len(data) >= minBinaryDataLength {
			text = strings.ReplaceAll(text, data, "[the binary content above]")
		}
	}
	return text
}

// isRepeatedInContent reports whether the text blocks repeat structuredContent, as MCP recommends for older clients.
// Servers often wrap the value in an object with one member, and give each element of an array a block of its own.
func isRepeatedInContent(result protocol.McpToolCallResult) bool {
	inContent := map[string]bool{}
	for _, block := range result.Content {
		if text := protocol.Member(block, "text"); text != nil {
			inContent[canonicalizeJSON(block)] = true
			inContent[canonicalizeJSON(text)] = true
			inContent[canonicalizeJSON(protocol.Raw(protocol.Text(text)))] = true
		}
	}
	isMissing := func(value protocol.Raw) bool { return !inContent[canonicalizeJSON(value)] }
	value := result.StructuredContent
	if len(inContent) == 0 {
		return false
	}
	if !isMissing(value) {
		return true
	}
	var members map[string]protocol.Raw
	decodeErr := protocol.Unmarshal(value, &members)
	if decodeErr == nil && len(members) == 1 {
		for _, member := range members {
			value = member
		}
	}
	var elements []protocol.Raw
	hasElements := protocol.Unmarshal(value, &elements) == nil && len(elements) > 0
	return !isMissing(value) || hasElements && !slices.ContainsFunc(elements, isMissing)
}

// canonicalizeJSON returns a text that is equal for equal JSON values. Invalid JSON is returned unchanged.
func canonicalizeJSON(value protocol.Raw) string {
	value = value.Clone()
	_ = value.Canonicalize(jsontext.CanonicalizeRawInts(false)) // on an error it does not modify value
	return string(value)
}
