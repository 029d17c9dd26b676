// Package sqlite implements the thread store on a SQLite file, and checks and recovers a damaged one.
package sqlite

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gofrs/flock"
	modernc "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"spindle/plugins/thread/store"
	"spindle/sdk/protocol"
)

// Options configures a SQLite store.
type Options struct {
	Path string

	// Temporary disables fsync, the search index and erasure.
	Temporary bool

	// Existing rejects a file that is not a store yet.
	Existing bool

	// ReportError receives the errors of background work.
	ReportError func(error)
}

type dialect struct {
	Options
	db            *sql.DB
	openHostsFile func() (*os.File, error)
	unlockMachine func()

	walPath         string
	pageSize        int64 // 0 until initialize has run
	directorySynced bool
	reserve         reserve
	scrubMu         sync.Mutex
}

const (
	// A write waits as long for another process's lock as it does on PostgreSQL. With temp_store in memory, a statement
	// needs disk space only for the WAL.
	connectionPragmas = "_pragma=busy_timeout(30000)&_pragma=secure_delete(1)&_pragma=temp_store(MEMORY)&_pragma=checkpoint_fullfsync(1)"

	// The fence's triggers call a function that hosts of format 1 lack, so those cannot prepare a write. Their error message
	// quotes the function's name.
	fenceFunction = "upgrade_spindle_to_write_store_format_2"
	createFence   = `CREATE TRIGGER fence_%[1]s_insert BEFORE INSERT ON %[1]s BEGIN SELECT ` + fenceFunction + `(); END;
		CREATE TRIGGER fence_%[1]s_update BEFORE UPDATE ON %[1]s BEGIN SELECT ` + fenceFunction + `(); END;
		CREATE TRIGGER fence_%[1]s_delete BEFORE DELETE ON %[1]s BEGIN SELECT ` + fenceFunction + `(); END`

	// initializedMarker is in the lock file once the store's file has content.
	initializedMarker = "initialized\n"
)

func init() { // the driver's registry must not change once connections are being opened
	modernc.MustRegisterScalarFunction(fenceFunction, 0, func(*modernc.FunctionContext, []driver.Value) (driver.Value, error) {
		return int64(store.Format), nil
	})
}

// Open opens a store, creating or migrating it if necessary.
func Open(options Options) (*store.Store, error) {
	if err := os.MkdirAll(filepath.Dir(options.Path), 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the thread store: %w", err)
	}
	// SQLite ignores busy_timeout when it changes the journal mode, so processes open the store one at a time.
	openLock := flock.New(options.Path + ".lock")
	if err := openLock.Lock(); err != nil {
		return nil, fmt.Errorf("cannot open the thread store: %w", err)
	}
	defer openLock.Close()

	unlockMachine, err := lockForMachine(options.Path)
	if err != nil {
		return nil, err
	}
	d := &dialect{Options: options, openHostsFile: newHostsFileOpener(options.Path), unlockMachine: unlockMachine}
	created, err := d.createFile(openLock.Path())
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	address := url.URL{Scheme: "file", Path: options.Path, RawQuery: connectionPragmas}
	db, err := sql.Open("sqlite", address.String())
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	d.db = db
	s, err := store.New(db, d, options.ReportError)
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	if err := d.initialize(s, created); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if !hasContent(openLock.Path()) {
		_ = os.WriteFile(openLock.Path(), []byte(initializedMarker), 0o600) // a store on a full disk must still open
	}
	s.ScheduleMaintenance() // a killed process may have left maintenance incomplete
	return s, nil
}

// Close lets other machines open the store.
func (d *dialect) Close() error {
	d.unlockMachine()
	return nil
}

func hasContent(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() > 0
}

// createFile creates a missing file with mode 0600; SQLite would make it world-readable. It rejects a file that was
// truncated to 0 bytes, which SQLite would treat as a new database.
func (d *dialect) createFile(lockPath string) (created bool, err error) {
	info, err := os.Stat(d.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		created, err = true, os.Truncate(lockPath, 0)
		if err == nil {
			err = os.WriteFile(d.Path, nil, 0o600)
		}
	case err == nil && info.Size() == 0 && hasContent(lockPath):
		return false, d.newDamagedError(errors.New("the file has been truncated to 0 bytes"))
	}
	if err != nil {
		return false, fmt.Errorf("cannot create the thread store: %w", err)
	}
	return created, nil
}

func (d *dialect) initialize(s *store.Store, created bool) error {
	needsMigration := created
	err := s.WithWriteConnection(func(tx *store.Tx) error {
		needsMigration = created || tx.NeedsMigration(d.Path, d.Existing)
		if d.Temporary {
			tx.ExecScript("PRAGMA synchronous=OFF")
		}
		if needsMigration { // this affects only an empty file
			tx.ExecScript("PRAGMA auto_vacuum=INCREMENTAL")
		}
		// Maintenance checkpoints in the background; the automatic checkpoint is a fallback.
		tx.ExecScript("PRAGMA journal_mode=WAL; PRAGMA wal_autocheckpoint=8000; PRAGMA journal_size_limit=33554432")
		if created { // an empty store has no data to lose
			tx.ExecScript("PRAGMA synchronous=OFF")
		}
		return nil
	})
	if err == nil && needsMigration {
		err = s.Migrate()
	}
	if err != nil {
		return err
	}
	canShrink := false
	err = s.WithWriteConnection(func(tx *store.Tx) error {
		if !d.Temporary {
			tx.ExecScript("PRAGMA synchronous=NORMAL")
		}
		resolvedPath, _ := store.First(tx.QueryColumn[string]("SELECT file FROM pragma_database_list WHERE name = 'main'"))
		d.walPath, d.pageSize = resolvedPath+"-wal", readPragma(tx, "page_size")
		canShrink = readPragma(tx, "auto_vacuum") == autoVacuumIncremental
		return nil
	})
	if err == nil && !canShrink {
		if err := d.enableAutoVacuum(s); err != nil { // the store works without it, and each erasure retries
			d.ReportError(err)
		}
	}
	return err
}

func (*dialect) IsShared() bool { return false }

func (*dialect) ExpandSchema(migration string) string {
	return strings.NewReplacer(
		"{bytes}", "BLOB",
		"{serial}", "INTEGER PRIMARY KEY",
		"{search index}", createTrigrams,
		"{fleet tables};", "",
		"{write fence}", store.RepeatForFencedTables(createFence),
	).Replace(migration)
}

func (*dialect) HasTable(tx *store.Tx, name string) bool {
	return len(tx.QueryColumn[string]("SELECT name FROM sqlite_schema WHERE name = $1", name)) > 0
}

func (*dialect) BeginRead(tx *store.Tx) {
	tx.Connect()
	tx.Exec("BEGIN")
}
func (*dialect) BeginWrite(tx *store.Tx) {
	tx.Connect()
	tx.Exec("BEGIN IMMEDIATE")
}

func (d *dialect) Commit(tx *store.Tx) {
	if !d.Temporary {
		d.growReserve(tx)
	}
	tx.Exec("COMMIT")
}

func (d *dialect) Checkpoint(s *store.Store) error {
	if d.Temporary {
		return nil
	}
	err := s.WithReserve(func() error { // the reserve includes the space by which the checkpoint grows the file
		_, err := d.db.Exec("PRAGMA wal_checkpoint(PASSIVE)")
		return d.ClassifyError(err)
	})
	if err != nil {
		return err
	}
	// The first write after a checkpoint restarts the WAL and waits for an fsync. This write takes that delay instead of a turn.
	return s.WriteWithoutMaintenance(func(tx *store.Tx) error {
		tx.ExecScript("PRAGMA user_version=0")
		d.recheckReserve() // the checkpoint has reduced the required size
		return nil
	})
}

func (d *dialect) ClassifyError(err error) error {
	failure, ok := errors.AsType[*modernc.Error](err)
	if !ok {
		return err
	}
	const primaryCode = 0xff
	switch code := failure.Code(); {
	case code == sqlite3.SQLITE_FULL || code == sqlite3.SQLITE_IOERR_WRITE || code == sqlite3.SQLITE_IOERR_SHMSIZE:
		return d.newFullError(err)
	case code&primaryCode == sqlite3.SQLITE_CORRUPT || code == sqlite3.SQLITE_NOTADB:
		return d.newDamagedError(err)
	case code&primaryCode == sqlite3.SQLITE_BUSY:
		return protocol.Internal("storeBusy", "the thread store %s is locked by another process: %v", d.Path, err)
	}
	return d.newFailedError(err)
}

func (d *dialect) newFullError(cause error) error {
	return protocol.Internal(store.KindFull,
		"cannot write the thread store %s: the disk is full or rejects the write; delete threads or other files and try again: %v",
		d.Path, cause)
}

func (d *dialect) newDamagedError(cause error) error {
	return protocol.Internal("storeDamaged",
		"the thread store %s is damaged, and was not changed; run `spindle store recover` or restore a backup: %v", d.Path, cause)
}

func (d *dialect) newFailedError(cause error) error {
	return protocol.Internal("storeFailed", "the thread store %s failed: %v", d.Path, cause)
}
