package store

import (
	"context"

	"spindle/sdk/protocol"
)

// One transaction deletes rows up to either limit, so that writes to other threads can interleave, and so that its WAL
// fits in the reserved disk space.
const (
	deleteBatchRows  = 32
	deleteBatchBytes = 256 << 10
)

// deletedThreads marks the threads whose rows [Store.Purge] has yet to delete.
var deletedThreads = Records[struct{}]{Kind: "deleted"}

// MarkDeleted makes a thread invisible to every reader. [Store.Purge] deletes its remaining rows.
func (tx *Tx) MarkDeleted(id string) {
	tx.Exec("DELETE FROM heads WHERE thread_id = $1", id)
	tx.Exec("DELETE FROM threads WHERE id = $1", id)
	deletedThreads.Put(tx, id, "", struct{}{})
	tx.RequestErasure()
}

// RequestErasure schedules the removal, from the database's files, of all text that is deleted so far.
func (tx *Tx) RequestErasure() { tx.Exec("UPDATE erasures SET requested = requested + 1") }

// Purge deletes the rows of the threads that are marked as deleted, erases deleted text from
// the files and frees its space. If it fails, or the process dies, a later call completes it.
func (s *Store) Purge() error {
	defer s.ScheduleMaintenance()
	if err := s.deleteMarkedThreads(); err != nil {
		return err
	}
	return s.dialect.EraseDeleted(s, false)
}

func (s *Store) deleteMarkedThreads() error {
	hasMore := false
	err := s.Read(context.Background(), func(tx *Tx) error {
		_, hasMore = tx.findMarkedThread()
		return nil
	})
	for hasMore && err == nil {
		step := func(tx *Tx) error {
			hasMore = tx.deleteBatch()
			return nil
		}
		err = s.WithReserve(func() error { return s.WriteWithoutMaintenance(step) })
		if isFull(err) { // one row is larger than the reserve
			err = s.WithReserve(func() error { return s.WriteWithoutMaintenance(s.dialect.DisableZeroing(step)) })
		}
	}
	return err
}

func (tx *Tx) findMarkedThread() (id string, found bool) {
	return First(tx.QueryColumn[string]("SELECT owner FROM records WHERE name = '' AND kind = $1 LIMIT 1", deletedThreads.Kind))
}

// WithReserve runs writes that are part of a deletion. If the disk is full, it releases the reserved space and runs them again.
func (s *Store) WithReserve(writes func() error) error {
	if err := writes(); !isFull(err) {
		return err
	}
	defer s.dialect.ReleaseReserve(s)()
	return writes()
}

func isFull(err error) bool { return protocol.HasKind(err, KindFull) }

// sizedRow is a row's key, and the bytes that deleting it frees.
type sizedRow[Key any] struct {
	key  Key
	size int64
}

// selectBatch runs a query for keys and sizes, and returns the first keys that fit in one deletion batch.
func (tx *Tx) selectBatch[Key any](query string, args ...any) (keys []Key) {
	columns := func(row *sizedRow[Key]) []any { return []any{&row.key, &row.size} }
	limited := Arguments(args)
	query += " LIMIT " + limited.Add(deleteBatchRows)
	totalSize := int64(0)
	for _, row := range tx.QueryRows(columns, query, limited...) {
		totalSize += row.size
		if len(keys) > 0 && totalSize > deleteBatchBytes {
			break
		}
		keys = append(keys, row.key)
	}
	return keys
}

// deleteBatch deletes some rows of a thread that is marked as deleted, and reports whether there was such a thread.
func (tx *Tx) deleteBatch() bool {
	id, found := tx.findMarkedThread()
	if !found {
		return false
	}
	deletedBatch := tx.deleteConversationBatch(id) || tx.deleteRecordBatch(id)
	if !deletedBatch {
		deletedThreads.Delete(tx, id, "")
		tx.RequestErasure() // another host's erasure may have run between the batches
	}
	return true
}

func (tx *Tx) deleteConversationBatch(id string) bool {
	const ofThread = " WHERE thread_id = $1 ORDER BY ordinal"
	if ordinals := tx.selectBatch[int64]("SELECT ordinal, octet_length(folded) FROM messages"+ofThread, id); ordinals != nil {
		tx.deleteMessages(id, ordinals[0], ordinals[len(ordinals)-1])
		return true
	}
	for _, table := range listConversationTables() {
		if ordinals := tx.selectBatch[int64]("SELECT ordinal, octet_length(body) FROM "+table+ofThread, id); ordinals != nil {
			tx.Exec("DELETE FROM "+table+" WHERE thread_id = $1 AND ordinal <= $2", id, ordinals[len(ordinals)-1])
			return true
		}
	}
	return false
}

func (tx *Tx) deleteRecordBatch(id string) bool {
	kind, found := First(tx.QueryColumn[string]("SELECT kind FROM records WHERE owner = $1 AND kind <> $2 LIMIT 1", id,
		deletedThreads.Kind))
	if !found {
		return false
	}
	const query = `SELECT name, octet_length(body) + coalesce((SELECT octet_length(blobs.body) FROM blobs WHERE hash = name), 0)
		FROM records WHERE owner = $1 AND kind = $2`
	for _, name := range tx.selectBatch[string](query, id, kind) {
		if kind == blobUses.Kind {
			tx.releaseBlob(id, name)
		} else {
			Records[struct{}]{Kind: kind}.Delete(tx, id, name)
		}
	}
	return true
}

// WriteBatches repeats step, each time in its own transaction and with [Store.WithReserve], while step returns true.
func (s *Store) WriteBatches(step func(*Tx) (more bool)) error {
	for more := true; more; {
		err := s.WithReserve(func() error {
			return s.WriteWithoutMaintenance(func(tx *Tx) error {
				more = step(tx)
				return nil
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}
