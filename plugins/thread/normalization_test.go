package thread_test

import (
	"testing"
	"unicode/utf16"

	"golang.org/x/text/unicode/norm"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestSearch_FindsCanonicallyEquivalentText(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, word := range []string{"résumé", "データ", "한글"} {
		for stored, searched := range map[norm.Form]norm.Form{norm.NFC: norm.NFD, norm.NFD: norm.NFC} {
			id, _ := f.runTurns(stored.String("😀 é " + word + " end"))
			term := searched.String(word)
			assert.Equal(t, "search for "+term, f.searchThreads(term), []string{id})
			assert.Equal(t, "list of "+term, f.listThreads(protocol.ThreadListParams{SearchTerm: &term}), []string{id})
			found := sdktest.Call(f, protocol.ThreadSearchOccurrences, protocol.ThreadSearchOccurrencesParams{
				ThreadID: id, SearchTerm: term,
			}).Data
			assert.Equal(t, "occurrences", len(found), 2)
			for _, occurrence := range found {
				units := utf16.Encode([]rune(occurrence.Snippet))[occurrence.SnippetMatchRange.Start:occurrence.SnippetMatchRange.End]
				assert.Equal(t, "match", string(utf16.Decode(units)), stored.String(word))
			}
			f.deleteThread(id)
		}
	}
}
