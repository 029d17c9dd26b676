package store

// partialThreads marks a thread that [Store.CreateThread] has partly stored. The value is the time of the last chunk.
var partialThreads = Records[int64]{Kind: "unfinished"}

// DeletePartialThreads deletes the rows of each fork or import whose process died, if its last chunk was written before
// beforeMs.
func (tx *Tx) DeletePartialThreads(beforeMs int64) {
	for _, id := range tx.QueryColumn[string]("SELECT owner FROM records WHERE name = '' AND kind = $1", partialThreads.Kind) {
		if ms, _ := partialThreads.Get(tx, id, ""); ms < beforeMs {
			tx.DeleteThread(id)
		}
	}
}

// DeleteUnusedThreads deletes up to limit threads that were last updated before beforeMs, contain only settings, and are
// not leased. It returns their number.
func (tx *Tx) DeleteUnusedThreads(beforeMs int64, limit int) (deleted int) {
	ids := tx.QueryColumn[string](`SELECT id FROM threads WHERE listed = 0 AND parent_id IS NULL AND updated_ms < $1
		AND project_id IS NULL AND section_id IS NULL
		AND NOT EXISTS (SELECT 1 FROM turns WHERE thread_id = threads.id)
		AND NOT EXISTS (SELECT 1 FROM history WHERE thread_id = threads.id)
		AND NOT EXISTS (SELECT 1 FROM messages WHERE thread_id = threads.id)
		AND NOT EXISTS (SELECT 1 FROM records WHERE owner = threads.id AND kind <> $2)
		AND NOT EXISTS (SELECT 1 FROM threads AS other WHERE other.attached_to = threads.id)
		AND NOT EXISTS (SELECT 1 FROM threads AS other WHERE other.parent_id = threads.id)`, beforeMs, threadSettings.Kind)
	for _, id := range ids {
		if head, lease, _ := tx.GetHead(id); head.Goal == nil && !tx.IsLeaseHeld(lease) {
			tx.DeleteThread(id)
			deleted++
			if deleted == limit {
				break
			}
		}
	}
	return deleted
}
