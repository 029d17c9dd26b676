package sqlite

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/url"
	"os"

	"spindle/plugins/thread/store"
)

// maxFailedSeeks bounds the search for the next readable row of a table whose last rowid is unreadable.
const maxFailedSeeks = 100_000

// Check reads the whole store at path without changing it, and returns a storeDamaged error if any part is damaged. A
// store that does not exist passes.
func Check(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 { // Open detects a truncated file
		return nil
	}
	d := &dialect{Options: Options{Path: path}}
	unlockMachine, err := lockForMachine(path) // a reader also writes to the WAL index
	if err != nil {
		return err
	}
	defer unlockMachine()
	db, err := openReadOnly(path, "")
	if err != nil {
		return err
	}
	defer db.Close()
	var result string
	if err := db.QueryRow("PRAGMA quick_check(1)").Scan(&result); err != nil {
		return d.ClassifyError(err)
	}
	if result != "ok" {
		return d.newDamagedError(fmt.Errorf("%q", result))
	}
	// SQLite has no checksums, so quick_check passes a damaged value.
	for _, t := range store.ListSourceTables() {
		if complete := scanReadableRows(db, t, func([]string, []any) {}); !complete {
			return d.newDamagedError(fmt.Errorf("table %s has unreadable rows", t.Name))
		}
	}
	return nil
}

func openReadOnly(path, options string) (*sql.DB, error) {
	address := url.URL{Scheme: "file", Path: path, RawQuery: "mode=ro&_pragma=busy_timeout(30000)" + options}
	return sql.Open("sqlite", address.String())
}

// scanReadableRows visits each intact row of a table in rowid order, seeking past
// damaged pages. It reports whether every row was intact.
func scanReadableRows(db *sql.DB, t store.Table, visit func(names []string, values []any)) (complete bool) {
	maxRowID := int64(math.MaxInt64)
	_ = db.QueryRow("SELECT max(rowid) FROM " + t.Name).Scan(&maxRowID) // the last page may be the damaged one
	complete = true
	lastRowID := int64(0)
	for failedSeeks := int64(0); lastRowID <= maxRowID && failedSeeks < maxFailedSeeks; failedSeeks++ {
		err := scanRowsAfter(db, t, lastRowID, func(rowID int64, names []string, values []any) {
			lastRowID, failedSeeks = max(lastRowID, rowID), 0
			if store.IsIntactRow(names, values) {
				visit(names, values)
			} else {
				complete = false
			}
		})
		if err == nil {
			return complete
		}
		complete = false
		lastRowID += 1 + failedSeeks/1024 // deletions leave gaps between rowids
	}
	return false
}

func scanRowsAfter(db *sql.DB, t store.Table, rowID int64, visit func(rowID int64, names []string, values []any)) error {
	//nolint:rowserrcheck // VisitRows checks rows.Err
	rows, err := db.Query("SELECT rowid, "+t.Columns+" FROM "+t.Name+" WHERE rowid > $1 ORDER BY rowid", rowID)
	if err != nil {
		return err
	}
	return store.VisitRows(rows, func(names []string, values []any) error {
		rowID, _ := values[0].(int64)
		visit(rowID, names[1:], values[1:])
		return nil
	})
}
