package config

import (
	"testing"

	"spindle/internal/assert"
)

func TestNewURLUUID_MatchesVersion5(t *testing.T) {
	const expected = "4c35d391-ab8a-5137-89e4-4cc0ae3a5c51"
	assert.Equal(t, "UUID", newURLUUID("file://host/home/user/.codex").String(), expected)
}
