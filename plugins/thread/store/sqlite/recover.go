package sqlite

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gofrs/flock"

	"spindle/plugins/thread/store"
)

// DamagedSuffix is added to the name of the file that [RecoverInPlace] replaces.
const DamagedSuffix = ".damaged"

// Recover copies every readable row of the SQLite store at path, of any format, into the empty store to. It rebuilds the
// search index, and the rows that a thread needs in order to load.
func Recover(path string, to *store.Store) (recovery store.Recovery, err error) {
	unlockMachine, err := lockForMachine(path)
	if err != nil {
		return recovery, err
	}
	defer unlockMachine()
	source, err := openReadOnly(path, "&_pragma=writable_schema(1)") // which lets SQLite open a truncated file
	if err != nil {
		return recovery, err
	}
	defer source.Close()
	var tableCount, format int
	err = source.QueryRow("SELECT count(*) FROM sqlite_schema WHERE name IN ('threads', 'items')").Scan(&tableCount)
	if err == nil && tableCount == 0 {
		err = errors.New("it has no thread tables")
	}
	if err != nil {
		return recovery, fmt.Errorf("cannot read the schema of %s; restore it from a backup, or move it away: %w", path, err)
	}
	_ = source.QueryRow("SELECT max(version) FROM migrations").Scan(&format) // this table may be the damaged one
	if format > store.Format {
		return recovery, fmt.Errorf("%s has format %d; this Spindle reads up to format %d", path, format, store.Format)
	}
	return store.Restore(damagedFile{source}, to)
}

// damagedFile implements [store.DamagedSource].
type damagedFile struct{ db *sql.DB }

func (f damagedFile) ScanTable(table store.Table, visit func(names []string, values []any)) (complete bool) {
	return scanReadableRows(f.db, table, visit)
}

func (f damagedFile) CountRows(tableName, keyColumn string) map[string]int64 {
	counts := map[string]int64{}
	//nolint:rowserrcheck // VisitRows checks rows.Err
	rows, err := f.db.Query("SELECT " + keyColumn + ", count(*) FROM " + tableName + " GROUP BY " + keyColumn)
	if err != nil {
		return nil
	}
	_ = store.VisitRows(rows, func(_ []string, values []any) error { // the table is already reported as damaged
		key, _ := values[0].(string)
		counts[key], _ = values[1].(int64)
		return nil
	})
	return counts
}

// RecoverInPlace replaces the SQLite store at path with the result of [Recover], and renames the old file with
// [DamagedSuffix]. It fails while a host has the store open.
func RecoverInPlace(path string) (recovery store.Recovery, err error) {
	path, err = filepath.EvalSymlinks(path)
	if err != nil {
		return recovery, fmt.Errorf("cannot open the thread store: %w", err)
	}
	openLock := flock.New(path + ".lock") // a host that starts during the recovery waits for this lock
	if err := openLock.Lock(); err != nil {
		return recovery, err
	}
	defer openLock.Close()
	if err := checkUnused(path); err != nil {
		return recovery, err
	}
	if _, err := os.Lstat(path + DamagedSuffix); err == nil {
		return recovery, fmt.Errorf("%s%s exists from an earlier recovery: move or delete it first", path, DamagedSuffix)
	}
	stagingDir, err := os.MkdirTemp(filepath.Dir(path), "recover-")
	if err != nil {
		return recovery, err
	}
	defer os.RemoveAll(stagingDir)
	stagedPath := filepath.Join(stagingDir, "threads.sqlite")
	staged, err := Open(Options{Path: stagedPath, ReportError: func(error) {}}) // Recover repeats the maintenance and returns its error
	if err != nil {
		return recovery, err
	}
	recovery, err = Recover(path, staged)
	if err := errors.Join(err, staged.Close()); err != nil {
		return recovery, err
	}
	return recovery, replaceStoreFile(path, stagedPath)
}

// checkUnused relies on SQLite, in WAL mode, holding a shared lock for as long as a connection is open.
func checkUnused(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	lock := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock); err != nil {
		return err
	}
	if lock.Type != syscall.F_UNLCK {
		const format = "process %d has the thread store %s open: stop every host that uses it, or recover it into another file"
		return fmt.Errorf(format, lock.Pid, path)
	}
	return nil
}

// replaceStoreFile moves the WAL first, since SQLite would apply it to the new file.
func replaceStoreFile(path, stagedPath string) error {
	if _, err := os.Stat(stagedPath + "-wal"); err == nil {
		return fmt.Errorf("the recovered store %s was not checkpointed", stagedPath)
	}
	if err := os.Link(path, path+DamagedSuffix); err != nil {
		return err
	}
	for _, suffix := range []string{"-wal", "-shm"} {
		err := os.Rename(path+suffix, path+DamagedSuffix+suffix)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.Rename(stagedPath, path)
}
