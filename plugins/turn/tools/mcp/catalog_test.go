package mcp

import (
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/turnconfig"
)

func TestLoadListing_FetchesOnlyAfterChange(t *testing.T) {
	changes := &ChangeCounter{}
	catalog := NewCatalog(nil, changes)
	snapshot := &turnconfig.Snapshot{Config: &turnconfig.Config{}}
	load := func(previous *Listing) *Listing {
		listing, err := catalog.LoadListing(t.Context(), snapshot, nil, previous)
		assert.NoError(t, err)
		return listing
	}
	first := load(nil)
	assert.Equal(t, "reused without a change", load(first) == first, true)
	changes.count.Add(1)
	second := load(first)
	assert.Equal(t, "reused after a change", second == first, false)
	assert.Equal(t, "reused again", load(second) == second, true)
}
