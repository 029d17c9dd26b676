package sqlite

import (
	"cmp"
	"context"
	"database/sql/driver"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"spindle/plugins/thread/store"
)

// secure_delete zeroes a deleted row, but leaves copies of its text in the WAL,
// in the search index and in the unallocated region of b-tree pages.

const (
	// The number of pages that one transaction processes.
	vacuumBatchPages = 64
	mergeBatchPages  = 32
	scrubBatchPages  = 64

	scanBatchPages = 1024

	// A scrub reads the whole store. Above this size it is deferred to maintenance, which coalesces deletions.
	maxForegroundScrubBytes = 32 << 20

	truncateTimeout   = 2 * time.Second
	truncateAttemptMs = 20

	autoVacuumIncremental = 2 // the value of PRAGMA auto_vacuum
)

var errWALInUse = errors.New("cannot truncate the thread store's write-ahead log, because a read is using it")

func readPragma(tx *store.Tx, name string) int64 {
	value, _ := store.First(tx.QueryColumn[int64]("PRAGMA " + name))
	return value
}

// readErasure returns the number of the last erasure that was requested, or 0 if it is complete.
func (d *dialect) readErasure(s *store.Store) (requested, usedBytes int64, err error) {
	err = s.Read(context.Background(), func(tx *store.Tx) error {
		requested, _ = store.First(tx.QueryColumn[int64]("SELECT requested FROM erasures WHERE completed < requested"))
		usedBytes = d.measureUsedBytes(tx)
		return nil
	})
	return requested, usedBytes, err
}

func (d *dialect) measureUsedBytes(tx *store.Tx) int64 {
	return (readPragma(tx, "page_count") - readPragma(tx, "freelist_count")) * d.pageSize
}

func (d *dialect) EraseDeleted(s *store.Store, background bool) error {
	requested, usedBytes, err := d.readErasure(s)
	if err != nil || requested == 0 || d.Temporary {
		return err
	}
	if !background && usedBytes > maxForegroundScrubBytes {
		// Shrinking moves pages, which a concurrent scrub may then miss, so request another erasure.
		return errors.Join(d.shrinkFiles(s), s.WriteBatches(func(tx *store.Tx) bool {
			tx.RequestErasure()
			return false
		}))
	}
	d.scrubMu.Lock()
	defer d.scrubMu.Unlock()
	requested, _, err = d.readErasure(s) // the scrub that held the lock may have covered it
	if err != nil || requested == 0 {
		return err
	}
	for _, stage := range []func(*store.Store) error{d.shrinkFiles, d.mergeIndex, d.scrubPages, d.shrinkFiles} {
		if err := stage(s); err != nil {
			return err
		}
	}
	return s.WriteBatches(func(tx *store.Tx) bool {
		tx.Exec("UPDATE erasures SET completed = $1 WHERE completed < $1", requested)
		return false
	})
}

// shrinkFiles returns the free pages to the file system, and empties the WAL.
func (d *dialect) shrinkFiles(s *store.Store) error {
	enabled := true
	err := s.WriteBatches(func(tx *store.Tx) bool {
		enabled = readPragma(tx, "auto_vacuum") == autoVacuumIncremental
		// The pragma returns one row for each page that it frees, and only runs as far as its rows are read.
		tx.QueryRows(func(*struct{}) []any { return nil }, fmt.Sprintf("PRAGMA incremental_vacuum(%d)", vacuumBatchPages))
		return enabled && readPragma(tx, "freelist_count") > 0
	})
	if err == nil && !enabled {
		err = d.enableAutoVacuum(s)
	}
	return errors.Join(err, s.WithReserve(func() error { return d.truncateWAL() }))
}

// enableAutoVacuum rewrites a format 1 file, which cannot shrink and has deleted text in its free pages.
func (d *dialect) enableAutoVacuum(s *store.Store) error {
	return s.WithWriteConnection(d.rewriteFile)
}

func (d *dialect) rewriteFile(tx *store.Tx) error {
	usedBytes := d.measureUsedBytes(tx)
	var disk syscall.Statfs_t
	if err := syscall.Statfs(filepath.Dir(d.Path), &disk); err != nil {
		return err
	}
	// An attempt that runs out of space would temporarily fill the disk for every other program.
	if int64(disk.Bavail)*int64(disk.Bsize) < 2*usedBytes { //nolint:unconvert // the types differ between systems
		return fmt.Errorf("the thread store %s, from an earlier Spindle, must be rewritten once, which needs %d MiB of free disk space",
			d.Path, 2*usedBytes>>20+1)
	}
	tx.ExecScript("PRAGMA temp_store=FILE; PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
	restoreSetting(tx, "PRAGMA temp_store=MEMORY")
	return nil
}

// restoreSetting runs pragma even if tx has failed, and preserves that failure.
func restoreSetting(tx *store.Tx, pragma string) {
	earlierErr := tx.TakeErr()
	tx.ExecScript(pragma)
	tx.Fail(cmp.Or(earlierErr, tx.TakeErr()))
}

func (d *dialect) truncateWAL() error {
	// A truncation blocks writers while it waits for readers, so each attempt is short.
	attempt := fmt.Sprintf("PRAGMA wal_checkpoint(PASSIVE); PRAGMA busy_timeout=%d; PRAGMA wal_checkpoint(TRUNCATE)", truncateAttemptMs)
	conn, err := d.db.Conn(context.Background())
	if err != nil {
		return d.ClassifyError(err)
	}
	// The connection's busy_timeout changes, so it must not return to the pool.
	defer func() { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }()
	for deadline := time.Now().Add(truncateTimeout); time.Now().Before(deadline); time.Sleep(truncateAttemptMs * time.Millisecond) {
		var busy, frameCount, copiedCount int
		err := conn.QueryRowContext(context.Background(), attempt).Scan(&busy, &frameCount, &copiedCount)
		if err != nil || busy == 0 {
			return d.ClassifyError(err)
		}
	}
	return errWALInUse
}

// mergeIndex merges the search index into one segment, which drops the trigrams of deleted messages.
func (*dialect) mergeIndex(s *store.Store) error {
	for range 2 { // the first pass may only complete a merge that started before the deletion
		pageCount := -mergeBatchPages // a negative count starts a merge of all segments
		err := s.WriteBatches(func(tx *store.Tx) bool {
			before, _ := store.First(tx.QueryColumn[int64]("SELECT total_changes()"))
			tx.Exec("INSERT INTO trigrams (trigrams, rank) VALUES ('merge', $1)", pageCount)
			after, _ := store.First(tx.QueryColumn[int64]("SELECT total_changes()"))
			if tx.Err() == nil {
				pageCount = mergeBatchPages
			}
			return after-before > 1
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// scrubPages zeroes the unallocated region of each b-tree page. When SQLite rebalances
// pages it can leave copies of rows there, which deleting those rows does not reach.
func (d *dialect) scrubPages(s *store.Store) error {
	var dirtyPages []int64
	for start, pageCount := int64(1), int64(1); start <= pageCount; start += scanBatchPages {
		err := s.Read(context.Background(), func(tx *store.Tx) error {
			pageCount = readPragma(tx, "page_count")
			for number := start; number < start+scanBatchPages && number <= pageCount; number++ {
				if d.scrubPage(tx, number) != nil {
					dirtyPages = append(dirtyPages, number)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	for batch := range slices.Chunk(dirtyPages, scrubBatchPages) {
		err := s.WriteBatches(func(tx *store.Tx) bool {
			for _, number := range batch {
				if page := d.scrubPage(tx, number); page != nil { // read again, now under the write lock
					tx.Exec("UPDATE sqlite_dbpage SET data = $1 WHERE pgno = $2", page, number)
				}
			}
			return false
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// scrubPage returns a page with its unallocated region zeroed, or nil if that changes nothing.
// See "B-tree Pages" and "Pointer Map Pages" in https://sqlite.org/fileformat.html.
func (d *dialect) scrubPage(tx *store.Tx, number int64) []byte {
	const (
		interiorIndex, interiorTable, leafIndex, leafTable = 2, 5, 10, 13
		pointerMapEntrySize                                = 5
		lockByteOffset                                     = 1 << 30
	)
	// The first byte gives the type of any other page: overflow and freelist pages begin with a
	// big-endian page number, whose first byte is below 2 in a file of up to 2^25 pages.
	isPointerMap := func(number int64) bool { return (number-2)%(d.pageSize/pointerMapEntrySize+1) == 0 }
	lockPage := lockByteOffset/d.pageSize + 1
	if number == 1 || number == lockPage || isPointerMap(number) || number == lockPage+1 && isPointerMap(lockPage) {
		return nil
	}
	page, found := store.First(tx.QueryColumn[[]byte]("SELECT data FROM sqlite_dbpage WHERE pgno = $1", number))
	if !found {
		return nil
	}
	var headerSize int
	switch page[0] {
	case leafIndex, leafTable:
		headerSize = 8
	case interiorIndex, interiorTable:
		headerSize = 12
	default:
		return nil
	}
	start := headerSize + 2*int(binary.BigEndian.Uint16(page[3:]))
	end := int(binary.BigEndian.Uint16(page[5:]))
	if start >= end || end > len(page) || !slices.ContainsFunc(page[start:end], func(b byte) bool { return b != 0 }) {
		return nil
	}
	if readPragma(tx, "page_count") >= 1<<25 {
		return nil
	}
	clear(page[start:end])
	return page
}

// DisableZeroing avoids the WAL space for zeroing the pages that step frees. shrinkFiles later overwrites or truncates them.
func (*dialect) DisableZeroing(step func(*store.Tx) error) func(*store.Tx) error {
	return func(tx *store.Tx) error {
		tx.ExecScript("PRAGMA secure_delete=FAST")
		defer restoreSetting(tx, "PRAGMA secure_delete=ON")
		return step(tx)
	}
}
