package store

import (
	"bytes"
	"encoding/hex"
	"slices"
	"time"
	"uuid"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// lostImage is a PNG of one pixel that replaces a blob that was not recovered.
const lostImage = "data:image/png;base64," +
	"iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="

// repairBlobUses derives a thread's blob records from its rows, since the records may be lost too.
// It replaces each blob that was not recovered with lostImage, and reports whether there was any.
func (tx *Tx) repairBlobUses(threadID string) (hasLostBlobs bool) {
	for hash := range tx.findBlobReferences(threadID) {
		_, err := hex.DecodeString(hash) // PostgreSQL would reject a hash that is damaged into invalid UTF-8
		if err == nil && len(tx.QueryColumn[int]("SELECT 1 FROM blobs WHERE hash = $1", hash)) > 0 {
			blobUses.Put(tx, threadID, hash, struct{}{})
			continue
		}
		for _, table := range []string{"items", "history"} {
			tx.replaceInBodies(table, threadID, append([]byte{blobMarker}, hash...), []byte(lostImage))
		}
		hasLostBlobs = true
	}
	return hasLostBlobs
}

func (tx *Tx) replaceInBodies(table, threadID string, old, replacement []byte) {
	for _, ordinal := range tx.QueryColumn[int64]("SELECT ordinal FROM "+table+" WHERE thread_id = $1", threadID) {
		const row = " WHERE thread_id = $1 AND ordinal = $2"
		body, _ := First(tx.QueryColumn[[]byte]("SELECT body FROM "+table+row, threadID, ordinal))
		if bytes.Contains(body, old) {
			tx.Exec("UPDATE "+table+" SET body = $3"+row, threadID, ordinal, bytes.ReplaceAll(body, old, replacement))
		}
	}
}

// repairThread makes a recovered thread consistent and searchable. It reports whether it found that rows were lost.
func (tx *Tx) repairThread(threadID string) (incomplete bool) {
	hasLostBlobs := tx.repairBlobUses(threadID)
	hasLostTurns := tx.rebuildLostTurns(threadID)
	const query = "SELECT head FROM heads WHERE thread_id = $1"
	head, hasHead := First(tx.QueryRows(func(head *Head) []any { return []any{jsonColumn{head}} }, query, threadID))
	if !hasHead {
		head = tx.rebuildHead(threadID)
	}
	firstPrompt, hasLostItems := tx.indexMessages(threadID)
	tx.dropLostReferences(threadID, &head)

	thread, hasThread := tx.FindThread(threadID)
	if !hasThread {
		thread = tx.rebuildThread(threadID, firstPrompt)
	}
	tx.Exec("DELETE FROM heads WHERE thread_id = $1", threadID)
	tx.Exec("DELETE FROM threads WHERE id = $1", threadID)
	tx.AddThread(&thread, &head, LeaseOwner{})
	return hasLostBlobs || hasLostTurns || hasLostItems || !hasHead || !hasThread
}

// rebuildLostTurns adds a turn row for each turn id that only items refer to, and reports whether there was any.
func (tx *Tx) rebuildLostTurns(threadID string) bool {
	turns := tx.QueryRows(func(t *Turn) []any { return []any{&t.ID, &t.Ordinal, &t.Last} },
		`SELECT turn_id, min(ordinal) - 1, max(ordinal) FROM items
		WHERE thread_id = $1 AND turn_id NOT IN (SELECT id FROM turns WHERE thread_id = $1) GROUP BY turn_id`, threadID)
	for _, turn := range turns {
		turn.Body = tx.encode(protocol.Turn{ID: turn.ID, Status: protocol.TurnStatusCompleted, ItemsView: protocol.TurnItemsViewNotLoaded})
		tx.AddTurn(threadID, turn, Context{HistoryLength: tx.countHistory(threadID, 0, turn.Ordinal)})
	}
	return len(turns) > 0
}

func (tx *Tx) countHistory(threadID string, from, through int64) int {
	const query = "SELECT count(*) FROM history WHERE thread_id = $1 AND ordinal BETWEEN $2 AND $3"
	count, _ := First(tx.QueryColumn[int](query, threadID, from, through))
	return count
}

func (tx *Tx) rebuildHead(threadID string) Head {
	head := Head{Epoch: uuid.New().String(), Continued: true}
	for _, table := range listConversationTables() {
		ordinal, _ := First(tx.QueryColumn[int64]("SELECT coalesce(max(ordinal), 0) FROM "+table+" WHERE thread_id = $1", threadID))
		head.Ordinal = max(head.Ordinal, ordinal)
	}
	lastTurn, hasTurn := First(tx.ListTurns(threadID, Span{Through: MaxOrdinal, Descending: true, Limit: 1}))
	if !hasTurn {
		return head
	}
	head.Prompted = true
	head.Context.HistoryLength = tx.GetTurnContext(threadID, lastTurn.Ordinal).HistoryLength +
		tx.countHistory(threadID, lastTurn.Ordinal, MaxOrdinal)
	if lastTurn.Last == MaxOrdinal { // the next load ends it as interrupted
		head.Turn = &OpenTurn{ID: lastTurn.ID, Ordinal: lastTurn.Ordinal, Started: true}
	}
	return head
}

// dropLostReferences removes the head's references to items that were not recovered.
func (tx *Tx) dropLostReferences(threadID string, head *Head) {
	ordinals := tx.QueryColumn[int64]("SELECT ordinal FROM items WHERE thread_id = $1", threadID)
	isLost := func(ref ItemRef) bool { return !slices.Contains(ordinals, ref.Ordinal) }
	head.Outbox = nil
	head.Context.Unsent = slices.DeleteFunc(head.Context.Unsent, isLost)
	head.Context.HistoryLength = min(head.Context.HistoryLength, tx.countHistory(threadID, 0, MaxOrdinal))
	head.OpenItems = slices.DeleteFunc(head.OpenItems, func(item OpenItem) bool { return isLost(item.ItemRef) })
	if head.Turn == nil {
		return
	}
	for _, ordinal := range []*int64{&head.Turn.Prompt, &head.Turn.LastItem, &head.Turn.Answer} {
		if isLost(ItemRef{Ordinal: *ordinal}) {
			*ordinal = 0
		}
	}
}

// indexMessages adds a thread's prompts and answers to the search index, one item in memory at a time.
// It deletes those that cannot be decoded.
func (tx *Tx) indexMessages(threadID string) (firstPrompt string, hasLostItems bool) {
	const query = "SELECT ordinal FROM items WHERE thread_id = $1 AND kind IN ($2, $3) ORDER BY ordinal"
	for _, ordinal := range tx.QueryColumn[int64](query, threadID, KindPrompt, KindAnswer) {
		stored := tx.GetItem(threadID, ordinal)
		item, err := stored.Decode()
		if err != nil {
			tx.Exec("DELETE FROM items WHERE thread_id = $1 AND ordinal = $2", threadID, ordinal)
			hasLostItems = true
			continue
		}
		text := services.GetMessageText(item)
		tx.addMessage(threadID, ordinal, text)
		if firstPrompt == "" && stored.Kind == KindPrompt {
			firstPrompt = text
		}
	}
	return firstPrompt, hasLostItems
}

func (tx *Tx) rebuildThread(threadID, firstPrompt string) Thread {
	nowMs := time.Now().UnixMilli()
	thread := Thread{ID: threadID, CreatedMs: nowMs, UpdatedMs: nowMs, RecencyMs: nowMs, Details: Details{
		SessionID: threadID, Source: protocol.SessionSourceName("vscode"), HistoryMode: protocol.ThreadHistoryModePaginated,
		CliVersion: protocol.Version,
	}}
	if settings := tx.GetSettings(threadID).Resolved; settings != nil {
		thread.Provider, thread.Cwd = settings.ModelProvider, settings.Cwd
	}
	thread.SetPreview(firstPrompt)
	return thread
}
