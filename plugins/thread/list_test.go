package thread_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/gofrs/flock"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestList_SortsFiltersAndPaginates(t *testing.T) {
	t.Parallel()
	f := newFixtureWith(t, sdktest.Options{Config: "model_providers.other = {name = 'other', base_url = 'http://127.0.0.1:1'}\n"})
	a, _ := f.runTurns("Alpha " + strings.Repeat("é", 3000))
	b, _ := f.runTurns("beta")
	otherDir := t.TempDir()
	c := f.StartThread(protocol.ThreadStartParams{Cwd: &otherDir})
	f.RunTurn(c, "gamma")
	sdktest.Call(f, protocol.ThreadNameSet, protocol.ThreadSetNameParams{ThreadID: c, Name: "The ALPHA plan"})
	f.RunTurn(b, "alpha, but not in the title")
	f.restart()
	sdktest.Call(f, protocol.ThreadResume, protocol.ThreadResumeParams{ThreadID: a, ModelProvider: new("other")})
	for name, test := range map[string]struct {
		params   protocol.ThreadListParams
		expected []string
	}{
		"newest first":  {protocol.ThreadListParams{}, []string{c, b, a}},
		"oldest first":  {protocol.ThreadListParams{SortDirection: new(protocol.SortDirectionAsc)}, []string{a, b, c}},
		"by update":     {protocol.ThreadListParams{SortKey: new(protocol.ThreadSortKeyUpdatedAt)}, []string{b, c, a}},
		"by recency":    {protocol.ThreadListParams{SortKey: new(protocol.ThreadSortKeyRecencyAt)}, []string{b, c, a}},
		"cwd":           {protocol.ThreadListParams{Cwd: protocol.ThreadListCwdFilterString(otherDir)}, []string{c}},
		"title":         {protocol.ThreadListParams{SearchTerm: new("alpha")}, []string{c, a}},
		"provider":      {protocol.ThreadListParams{ModelProviders: []string{"other"}}, []string{a}},
		"source":        {protocol.ThreadListParams{SourceKinds: []protocol.ThreadSourceKind{"exec"}}, nil},
		"some ids":      {protocol.ThreadListParams{IncludedThreadIDs: []string{a, b}, ExcludedThreadIDs: []string{b}}, []string{a}},
		"an empty list": {protocol.ThreadListParams{IncludedThreadIDs: []string{}}, nil},
	} {
		test.params.Limit = new(int64(0))
		assert.Equal(t, name, f.listThreads(test.params), test.expected)
	}
	assert.Equal(t, "preview length", len([]rune(f.readThread(a).Preview)), 2000)
	page := sdktest.Call(f, protocol.ThreadList, protocol.ThreadListParams{ExcludedThreadIDs: []string{c}})
	assert.Equal(t, "backwards page",
		f.listThreads(protocol.ThreadListParams{
			Cursor: page.BackwardsCursor, SortDirection: new(protocol.SortDirectionAsc),
		}), []string{b, c})

	f.resumeThread(b)
	loaded := sdktest.Call(f, protocol.ThreadLoadedList, protocol.ThreadLoadedListParams{Limit: new(int64(1))})
	rest := sdktest.Call(f, protocol.ThreadLoadedList, protocol.ThreadLoadedListParams{Cursor: loaded.NextCursor})
	assert.Equal(t, "loaded", append(loaded.Data, rest.Data...), []string{a, b})
}

func TestPagination_TurnsAndItems(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id := f.StartThread(protocol.ThreadStartParams{
		Sandbox: new(protocol.SandboxModeDangerFullAccess), HistoryMode: new(protocol.ThreadHistoryModeLegacy),
	})
	f.RunTurn(id, "one")
	f.model.Reply(scripted.Say("first"), scripted.Run("echo output"))
	f.model.Reply(scripted.Say("last"))
	second := f.RunTurn(id, "two").ID
	f.RunTurn(id, "three")
	resumed := sdktest.Call(f, protocol.ThreadResume, protocol.ThreadResumeParams{
		ThreadID: id, ExcludeTurns: true, InitialTurnsPage: &protocol.ThreadResumeInitialTurnsPageParams{Limit: new(int64(2))},
	})
	assert.Equal(t, "turns", len(resumed.Thread.Turns), 0)
	assert.Equal(t, "summaries, newest first", listItemTexts(resumed.InitialTurnsPage.Data), []string{"three", "re: three", "two", "last"})
	older := sdktest.Call(f, protocol.ThreadTurnsList, protocol.ThreadTurnsListParams{
		ThreadID: id, Cursor: resumed.InitialTurnsPage.NextCursor, ItemsView: new(protocol.TurnItemsViewFull),
	})
	assert.Equal(t, "the last page", []any{len(older.Data), len(older.Data[0].Items), older.NextCursor == nil}, []any{1, 2, true})

	items := func(params protocol.ThreadItemsListParams) (all []string) {
		for params.ThreadID, params.Limit = id, new(int64(3)); ; {
			page := sdktest.Call(f, protocol.ThreadItemsList, params)
			for _, entry := range page.Data {
				all = append(all, getItemText(entry.Item))
			}
			if page.NextCursor == nil {
				return all
			}
			params.Cursor = protocol.ThreadItemsListCursorString(*page.NextCursor)
		}
	}
	allTexts, descending := listItemTexts(f.readThread(id).Turns), new(protocol.SortDirectionDesc)
	assert.Equal(t, "forwards", items(protocol.ThreadItemsListParams{}), allTexts)
	slices.Reverse(allTexts)
	assert.Equal(t, "backwards",
		items(protocol.ThreadItemsListParams{
			SortDirection: descending, Cursor: protocol.ThreadItemsListCursorString(*resumed.ItemsBackwardsCursor),
		}),
		allTexts)

	command := sdktest.Call(f, protocol.ThreadItemsList, protocol.ThreadItemsListParams{
		ThreadID: id, TurnID: &second, DeferOutput: &protocol.ThreadItemOutputDeferral{CommandExecution: true},
	}).Data[2]
	assert.Equal(t, "deferred",
		[]bool{command.OutputDeferred, command.Item.(*protocol.ThreadItemCommandExecution).AggregatedOutput == nil}, []bool{true, true})
	full := sdktest.Call(f, protocol.ThreadItemsRead, protocol.ThreadItemsReadParams{
		ThreadID: id, TurnID: second, ItemIDs: []string{"none", command.Item.GetID()},
	}).Data
	assert.Equal(t, "output", *full[0].Item.(*protocol.ThreadItemCommandExecution).AggregatedOutput, "output\n")
	anchor := &protocol.ThreadItemsListCursorItem{ItemID: command.Item.GetID()}
	assert.Equal(t, "after an item", items(protocol.ThreadItemsListParams{TurnID: &second, Cursor: anchor}), []string{"last"})
	assert.Equal(t, "before an item", items(protocol.ThreadItemsListParams{TurnID: &second, Cursor: anchor, SortDirection: descending}),
		[]string{"first", "two"})

	sdktest.Call(f, protocol.ThreadRevert, protocol.ThreadRevertParams{ThreadID: id, BeforeTurnID: second})
	assert.Equal(t, "a cursor from before a revert",
		items(protocol.ThreadItemsListParams{
			SortDirection: descending, Cursor: protocol.ThreadItemsListCursorString(*resumed.ItemsBackwardsCursor),
		}),
		[]string{"re: one", "one"})
}

func TestSearch_MatchesLiteralText(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.runTurns("something else")
	id, _ := f.runTurns("title", `ΟΔΥΣΣΕΥΣ Привет 東京 say "hi" OR NEAR(x*) 50%_`)
	check := func(when string) {
		for _, term := range []string{"οδυσσευς", "пРИВ", "東", "東京", `"hi" or`, `near(x*)`, "%_", "_", `"`, "re: TITLE"} {
			assert.Equal(t, when+": "+term, f.searchThreads(term), []string{id})
		}
		for _, term := range []string{"hi OR title", "ti*", "京東", "a\x00b", strings.Repeat("title ", 5000)} {
			assert.Equal(t, when+": a term that is not there", f.searchThreads(term), nil)
		}
	}
	check("before indexing")
	db := openStore(t, f.Home)
	sdktest.WaitUntil(t, "the index", func() bool {
		return !f.isSQLite() ||
			queryCount(t, db, "SELECT count(*) FROM trigrams_docsize") == queryCount(t, db, "SELECT count(*) FROM messages")
	})
	check("indexed")
	sdktest.Call(f, protocol.ThreadNameSet, protocol.ThreadSetNameParams{ThreadID: id, Name: "Renamed"})
	streamed := sdktest.Call(f, protocol.ThreadSearchStream, protocol.ThreadSearchParams{SearchTerm: "renamed"})
	assert.Equal(t, "by name", streamed.Data[0].Snippet, "Renamed title")
	sdktest.CallErrorKind(f, protocol.ThreadList, protocol.ThreadListParams{SearchTerm: new(strings.Repeat("x", 1<<17))},
		protocol.KindInvalidParams, "65536 bytes")
}

func TestSearch_Occurrences(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, turns := f.runTurns("nothing", "😀 İx NEEDLE "+strings.Repeat("hay ", 50)+"needle Needle")
	params := protocol.ThreadSearchOccurrencesParams{ThreadID: id, SearchTerm: "needle", Limit: new(int64(2))}
	var matches []string
	for more := true; more; more = params.Cursor != nil {
		page := sdktest.Call(f, protocol.ThreadSearchOccurrences, params)
		for _, found := range page.Data {
			matches = append(matches,
				string(utf16.Decode(utf16.Encode([]rune(found.Snippet))[found.SnippetMatchRange.Start:found.SnippetMatchRange.End])))
			turn := sdktest.Call(f, protocol.ThreadTurnsList, protocol.ThreadTurnsListParams{
				ThreadID: id, Cursor: &found.TurnCursor,
			}).Data[0]
			assert.Equal(t, "turn", []string{found.TurnID, turn.ID}, []string{turns[1], turns[1]})
		}
		params.Cursor = page.NextCursor
	}
	assert.Equal(t, "matches", matches, slices.Repeat([]string{"NEEDLE", "needle", "Needle"}, 2))
}

func TestSearch_CancelsOnlyNamedRequest(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	sdktest.WriteFile(t, getDefaultStorePath(home)+".lock", "")
	openLock := flock.New(getDefaultStorePath(home) + ".lock") // searches wait for the store to open
	assert.NoError(t, openLock.Lock())
	f := newFixtureWith(t, sdktest.Options{Home: home})
	for id, method := range map[string]string{
		"a": "thread/search", "b": "thread/search/stream", "c": "thread/search/stream", "d": "thread/search",
	} {
		assert.NoError(t, f.Client.Send(fmt.Appendf(nil, `{"id":%q,"method":%q,"params":{"searchTerm":"x"}}`, id, method)))
	}
	sdktest.Call(f, protocol.ThreadSearchCancel, protocol.ThreadSearchCancelParams{RequestID: protocol.Raw(`"a"`)})
	sdktest.Call(f, protocol.ThreadSearchStreamCancel, protocol.ThreadSearchCancelParams{RequestID: protocol.Raw(`"b"`)})
	sdktest.Call(f, protocol.ThreadSearchCancel, protocol.ThreadSearchCancelParams{RequestID: protocol.Raw(`"c"`)})
	assert.NoError(t, openLock.Close())
	for id, cancelled := range map[string]bool{`"a"`: true, `"b"`: true, `"c"`: false, `"d"`: false} {
		reply := f.AwaitMessage("the reply to "+id, func(m client.Message) bool { return string(m.ID) == id })
		assert.Equal(t, id+" cancelled", protocol.Deref(reply.Error).Message == "thread search cancelled", cancelled)
	}
}
