package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"errors"
	"slices"
)

// Recovery is the result of recovering a store.
type Recovery struct {
	ThreadCount int

	// IncompleteThreadIDs are the recovered threads that are known to have lost rows.
	IncompleteThreadIDs []string

	// DamagedTables had rows that could not be read.
	DamagedTables []string
}

// DamagedSource reads the intact parts of a damaged store.
type DamagedSource interface {
	// ScanTable visits each intact row of table, and reports whether all rows were intact.
	ScanTable(table Table, visit func(names []string, values []any)) (complete bool)

	// CountRows returns the number of rows for each value of keyColumn, as far as the table's index is readable.
	CountRows(tableName, keyColumn string) map[string]int64
}

// Restore copies the intact rows of source into the empty store to, and repairs each thread.
func Restore(source DamagedSource, to *Store) (recovery Recovery, err error) {
	err = to.WriteWithoutMaintenance(func(target *Tx) error {
		if err := target.checkEmpty(); err != nil {
			return err
		}
		recovery = recoverRows(source, target)
		return nil
	})
	if err != nil {
		return recovery, err
	}
	return recovery, errors.Join(to.Purge(), to.RunMaintenance())
}

func recoverRows(source DamagedSource, target *Tx) (recovery Recovery) {
	var incomplete []string
	for _, t := range ListSourceTables() {
		rows := insertBatch{tx: target, table: t.Name, suffix: " ON CONFLICT DO NOTHING"}
		complete := source.ScanTable(t, rows.addRow)
		rows.flush()
		if !complete {
			recovery.DamagedTables = append(recovery.DamagedTables, t.Name)
			incomplete = append(incomplete, findThreadsWithLostRows(source, target, t.Name)...)
		}
	}
	threadIDs := target.listRecoveredThreads(recovery.DamagedTables)
	for _, threadID := range threadIDs {
		hasLostRows := target.repairThread(threadID)
		if hasLostRows || slices.Contains(incomplete, threadID) {
			recovery.IncompleteThreadIDs = append(recovery.IncompleteThreadIDs, threadID)
		}
	}
	// The remaining items belong to threads whose deletion or creation was interrupted.
	for _, threadID := range target.QueryColumn[string]("SELECT thread_id FROM items EXCEPT SELECT id FROM threads") {
		target.MarkDeleted(threadID)
	}
	// No later deletion would erase a blob whose references are all lost.
	target.Exec("DELETE FROM blobs WHERE hash NOT IN (SELECT name FROM records WHERE kind = $1)", blobUses.Kind)
	recovery.ThreadCount = len(threadIDs)
	return recovery
}

// listRecoveredThreads returns the sorted ids of the threads that have a row in threads or in heads. If both tables are
// damaged, a thread may have lost both rows, so items suffice unless the thread is marked as deleted or partly created.
func (tx *Tx) listRecoveredThreads(damagedTables []string) []string {
	const withRow = "SELECT id FROM threads UNION SELECT thread_id FROM heads"
	if !slices.Contains(damagedTables, "threads") || !slices.Contains(damagedTables, "heads") {
		return tx.QueryColumn[string](withRow + " ORDER BY 1")
	}
	const withItems = "SELECT thread_id FROM items EXCEPT SELECT owner FROM records WHERE kind IN ($1, $2)"
	return tx.QueryColumn[string](withItems+" UNION "+withRow+" ORDER BY 1", deletedThreads.Kind, partialThreads.Kind)
}

// findThreadsWithLostRows compares the recovered rows with the source's primary key index, as far as that is readable.
func findThreadsWithLostRows(source DamagedSource, target *Tx, tableName string) (threadIDs []string) {
	key := "thread_id"
	if tableName == "records" {
		key = "owner"
	} else if !slices.Contains(listConversationTables(), tableName) {
		return nil
	}
	for threadID, sourceCount := range source.CountRows(tableName, key) {
		recoveredCount, _ := First(target.QueryColumn[int64]("SELECT count(*) FROM "+tableName+" WHERE "+key+" = $1", threadID))
		if recoveredCount != sourceCount {
			threadIDs = append(threadIDs, threadID)
		}
	}
	return threadIDs
}

// ListSourceTables returns the tables whose rows cannot be rebuilt. It omits messages, which is derived from the others.
func ListSourceTables() []Table {
	return slices.DeleteFunc(listTables(), func(t Table) bool { return t.Name == "messages" })
}

// IsIntactRow verifies a blob against its hash, and the JSON syntax of the byte columns of any other row.
func IsIntactRow(names []string, values []any) bool {
	for index, value := range values {
		data, isBytes := value.([]byte)
		if !isBytes {
			continue
		}
		if index > 0 && names[0] == "hash" {
			digest := sha256.Sum256(data)
			return values[0] == hex.EncodeToString(digest[:])
		}
		text := jsontext.Value(bytes.ReplaceAll(data, []byte{blobMarker}, nil))
		if !text.IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) {
			return false
		}
	}
	return values[0] != nil
}
