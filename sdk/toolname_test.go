package sdk_test

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk"
)

func TestToolName_Conversions(t *testing.T) {
	assert.Equal(t, "sanitized", sdk.SanitizeToolName("a-b.é c"), "a-b___c")
	assert.Equal(t, "without a namespace", sdk.QualifyToolName("", "read"), "read")
	assert.Equal(t, "with a namespace", sdk.QualifyToolName("mcp__files", "read"), "mcp__files__read")
	assert.Equal(t, "empty name", sdk.NormalizeToolName("", 64), "_e3b0c442")
}

func TestToolName_RandomNamesNormalizeToDistinctValidNames(t *testing.T) {
	pattern := regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)
	fragments := []string{"a", "Z", "7", "_", "-", ".", " ", "é", "\xff", strings.Repeat("x", 31)}
	random := rand.New(rand.NewPCG(1, 2))
	originals := map[string]string{}
	for range 2000 {
		var builder strings.Builder
		for range random.IntN(7) {
			builder.WriteString(fragments[random.IntN(len(fragments))])
		}
		name := builder.String()
		normalized := sdk.NormalizeToolName(name, sdk.MaxToolNameLength)
		assert.Equal(t, "validity of "+name, sdk.IsValidToolName(name), pattern.MatchString(name))
		assert.Equal(t, "validity of "+normalized, pattern.MatchString(normalized), true)
		assert.Equal(t, name+" is unchanged", normalized == name, pattern.MatchString(name))
		if original, found := originals[normalized]; found {
			assert.Equal(t, "original of "+normalized, name, original)
		}
		originals[normalized] = name
	}
}
