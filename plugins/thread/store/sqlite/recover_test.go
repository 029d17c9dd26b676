package sqlite_test

import (
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/thread/store"
	"spindle/plugins/thread/store/sqlite"
	"spindle/plugins/thread/store/storetest"
	"spindle/sdk/protocol"
)

func formatImageURL() string { return "data:image/png;base64," + strings.Repeat("AAAA", 1000) }

// addThread stores a thread with one turn, whose unsent prompt has an image.
func addThread(t *testing.T, tx *store.Tx, id string) {
	t.Helper()
	content := []protocol.UserInput{&protocol.UserInputText{Text: "look"}, &protocol.UserInputImage{URL: new(formatImageURL())}}
	prompt, err := store.NewItem(2, "turn", &protocol.ThreadItemUserMessage{ID: "prompt", Content: content})
	assert.NoError(t, err)
	tx.AddTurn(id, store.Turn{ID: "turn", Ordinal: 1, Last: 2, Body: []byte("{}")}, store.Context{})
	tx.AddItem(id, prompt)
	head := store.Head{Ordinal: 2, Context: store.Context{Unsent: []store.ItemRef{prompt.ItemRef}}}
	tx.AddThread(&store.Thread{ID: id, Details: store.Details{Source: protocol.SessionSourceName("cli")}}, &head, store.LeaseOwner{})
}

// damageAndRecover runs the SQL script damage on a store with the threads "a" and "b", and recovers it into a new store.
func damageAndRecover(t *testing.T, damage string) (*store.Store, store.Recovery) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "threads.sqlite")
	source := storetest.Open(t, path)
	assert.NoError(t, source.Write(func(tx *store.Tx) error {
		addThread(t, tx, "a")
		addThread(t, tx, "b")
		return nil
	}))
	assert.NoError(t, source.Close())
	_, err := storetest.OpenDatabase(t, path).Exec(damage)
	assert.NoError(t, err)
	target := storetest.Open(t, storetest.NewLocation(t))
	t.Cleanup(func() { assert.NoError(t, target.Close()) })
	recovery, err := sqlite.Recover(path, target)
	assert.NoError(t, err)
	return target, recovery
}

func readItems(t *testing.T, db *store.Store, id string) (bodies string) {
	t.Helper()
	assert.NoError(t, db.Read(t.Context(), func(tx *store.Tx) error {
		for _, item := range tx.ListItems(id, store.FullSpan()) {
			bodies += string(item.Body)
		}
		return nil
	}))
	return bodies
}

func TestRecover_ThreadRowAndHeadBothDamaged(t *testing.T) {
	t.Parallel()
	db, recovery := damageAndRecover(t, `UPDATE threads SET details = x'00'; UPDATE heads SET head = x'00';
		INSERT INTO records VALUES ('b', 'deleted', '', 0, CAST('{}' AS BLOB))`)
	assert.Equal(t, "incomplete threads", recovery.IncompleteThreadIDs, []string{"a"})
	assert.Contains(t, readItems(t, db, "a"), "look")
	assert.Equal(t, "items of the deleted thread", readItems(t, db, "b"), "")
}

func TestRecover_BlobAndItsRecordsBothDamaged(t *testing.T) {
	t.Parallel()
	db, recovery := damageAndRecover(t, `UPDATE blobs SET body = x'00'; UPDATE records SET body = x'00'`)
	assert.Equal(t, "incomplete threads", recovery.IncompleteThreadIDs, []string{"a", "b"})
	assert.Contains(t, readItems(t, db, "a"), "look", "data:image/png;base64,iVBOR")
}

func TestRecover_RestoresBlobRecords(t *testing.T) {
	t.Parallel()
	db, _ := damageAndRecover(t, `UPDATE records SET body = x'00' WHERE owner = 'a'`)
	assert.NoError(t, db.Write(func(tx *store.Tx) error {
		tx.MarkDeleted("b")
		return nil
	}))
	assert.NoError(t, db.Purge())
	assert.Contains(t, readItems(t, db, "a"), formatImageURL())
}

func TestRecover_UndecodableItem(t *testing.T) {
	t.Parallel()
	db, recovery := damageAndRecover(t, `UPDATE items SET body = CAST('{"type":"userMessage","content":1}' AS BLOB) WHERE thread_id = 'a'`)
	assert.Equal(t, "incomplete threads", recovery.IncompleteThreadIDs, []string{"a"})
	assert.NoError(t, db.Read(t.Context(), func(tx *store.Tx) error {
		head, _, _ := tx.GetHead("a")
		assert.Equal(t, "references to the lost prompt", len(head.Context.Unsent), 0)
		return nil
	}))
}
