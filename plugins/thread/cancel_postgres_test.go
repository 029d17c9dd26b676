//go:build postgres

package thread_test

import (
	"fmt"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestSearch_CancelledWhileDatabaseBlocks(t *testing.T) {
	t.Parallel()
	f := newFixtureOn(t, newPostgres(t))
	id, _ := f.runTurns("one")
	db := openStore(t, f.Home)
	blocker, err := db.Begin()
	assert.NoError(t, err)
	_, err = blocker.Exec("LOCK TABLE messages")
	assert.NoError(t, err)
	const (
		searchCount  = 5 // one more than there are read slots
		countBlocked = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'messages'::regclass"
	)
	for index := range searchCount {
		assert.NoError(t, f.Client.Send(fmt.Appendf(nil, `{"id":"s%d","method":"thread/search","params":{"searchTerm":"one"}}`, index)))
	}
	sdktest.WaitUntil(t, "every slot to be taken", func() bool { return queryCount(t, db, countBlocked) == searchCount-1 })
	for index := range searchCount {
		requestID := fmt.Sprintf(`"s%d"`, index)
		sdktest.Call(f, protocol.ThreadSearchCancel, protocol.ThreadSearchCancelParams{RequestID: protocol.Raw(requestID)})
		reply := f.AwaitMessage("the reply to "+requestID, func(m client.Message) bool { return string(m.ID) == requestID })
		assert.Equal(t, "error", protocol.Deref(reply.Error).Message, "thread search cancelled")
	}
	assert.Equal(t, "another read", listItemTexts(f.readThread(id).Turns), []string{"one", "re: one"})
	assert.NoError(t, blocker.Rollback())
	assert.Equal(t, "a later search", f.searchThreads("one"), []string{id})
}
