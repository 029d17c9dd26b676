// Package postgres implements the thread store on a PostgreSQL database that hosts on several machines can share.
package postgres

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"spindle/plugins/thread/store"
	"spindle/sdk/protocol"
)

const (
	// outageTimeout is how long after the start of an outage, such as a restart, a transaction waits for the server.
	outageTimeout  = 30 * time.Second
	retryDelay     = 100 * time.Millisecond
	connectTimeout = 5 * time.Second

	// One advisory lock for each store serializes its writes. The timeouts make the server release the lock of a host that
	// stalls or disconnects.
	beginWriteScript = `BEGIN ISOLATION LEVEL READ COMMITTED;
		SET LOCAL idle_in_transaction_session_timeout = '8s'; SET LOCAL tcp_user_timeout = '8s'; SET LOCAL lock_timeout = '30s';
		SET LOCAL spindle.store_format = 2;
		SELECT pg_advisory_xact_lock(hashtext('spindle'), hashtext(current_schema()))`

	// The fence rejects a write unless its transaction has declared the format that it writes.
	createFenceFunction = `CREATE FUNCTION reject_outdated_writer() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN RAISE EXCEPTION
'the thread store now has format 2, which this host cannot write: upgrade Spindle and restart it'; END $$;`
	createFence = `CREATE TRIGGER fence BEFORE INSERT OR UPDATE OR DELETE ON %[1]s
		WHEN (current_setting('spindle.store_format', true) IS DISTINCT FROM '2') EXECUTE FUNCTION reject_outdated_writer()`

	createCommits = `CREATE TABLE commits (writer TEXT PRIMARY KEY, number BIGINT NOT NULL, made TIMESTAMPTZ NOT NULL)`
)

type dialect struct {
	db          *sql.DB
	name        string // identifies the store in errors; contains no password
	reportError func(error)

	// writerID identifies this process in the commits table, where commitCount numbers its commits.
	writerID    string
	commitCount int64

	outageStartedAt atomic.Pointer[time.Time]
}

// Open opens the store at the URL options.Location, and migrates it if necessary.
func Open(options store.Options) (*store.Store, error) {
	config, err := parseURL(options.Location)
	if err != nil {
		return nil, err
	}
	name := fmt.Sprintf("%q on %s:%d", config.Database, config.Host, config.Port)
	d := &dialect{db: stdlib.OpenDB(*config), name: name, reportError: options.Report, writerID: protocol.NewID()}
	s, err := store.New(d.db, d, options.Report)
	if err != nil {
		return nil, err
	}
	outdated := false
	err = s.Read(context.Background(), func(tx *store.Tx) error {
		if encoding, _ := store.First(tx.QueryColumn[string]("SHOW server_encoding")); encoding != "UTF8" {
			return protocol.Internal("storeFailed", "the thread store %s has the encoding %s, and needs UTF8", d.name, encoding)
		}
		outdated = tx.NeedsMigration(d.name, options.Existing)
		return nil
	})
	if err == nil && outdated {
		err = s.Migrate()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// parseURL never quotes location in an error, because any part of a malformed URL may be the password.
func parseURL(location string) (*pgx.ConnConfig, error) {
	_, rest, _ := strings.Cut(location, "://")
	if credentials, _, found := strings.CutLast(rest, "@"); found && strings.ContainsAny(credentials, "@/?#") {
		return nil, errors.New("the thread store's URL is ambiguous: in a name or a password, write @ / ? # as %40 %2F %3F %23")
	}
	config, err := pgx.ParseConfig(location)
	if err != nil {
		return nil, errors.New("the thread store's URL is invalid: check its port, %-escapes and parameters, and the files that they name")
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	keepAlive := net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 5}
	dialer := net.Dialer{Timeout: config.ConnectTimeout, KeepAliveConfig: keepAlive}
	config.DialFunc, config.RuntimeParams["client_encoding"] = dialer.DialContext, "UTF8"
	return config, nil
}

func (*dialect) IsShared() bool { return true }

// ExpandSchema also makes text sort bytewise, as in SQLite, regardless of the database's locale.
func (*dialect) ExpandSchema(migration string) string {
	return strings.NewReplacer(
		" TEXT", ` TEXT COLLATE "C"`,
		"{bytes}", "BYTEA",
		"{serial}", "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
		"{search index}", createTrigramIndex,
		"{fleet tables}", createHosts+";"+createCommits,
		"{write fence}", createFenceFunction+store.RepeatForFencedTables(createFence),
	).Replace(migration)
}

func (*dialect) HasTable(tx *store.Tx, name string) bool {
	const query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() AND tablename = $1"
	return len(tx.QueryColumn[string](query, name)) > 0
}

func (d *dialect) BeginRead(tx *store.Tx) {
	d.beginWithRetry(tx, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
}

func (d *dialect) BeginWrite(tx *store.Tx) { d.beginWithRetry(tx, beginWriteScript) }

// beginWithRetry retries during an outage. This is the only safe point to retry, because no work has run yet.
func (d *dialect) beginWithRetry(tx *store.Tx, statements string) {
	for {
		tx.Connect()
		tx.ExecScript(statements)
		if tx.Context().Err() != nil {
			return
		}
		if !store.IsConnectionLost(tx.Err()) {
			d.outageStartedAt.Store(nil)
			return
		}
		d.outageStartedAt.CompareAndSwap(nil, new(time.Now()))
		if startedAt := d.outageStartedAt.Load(); startedAt != nil && time.Since(*startedAt) > outageTimeout {
			return
		}
		tx.Disconnect()
		_ = tx.TakeErr() // the next attempt replaces it
		time.Sleep(retryDelay)
	}
}

// Commit stores a commit number, from which it determines the outcome if the connection is lost before the reply. It
// retries that query indefinitely, because a wrong result would make the host's state of a thread differ from the
// store's.
func (d *dialect) Commit(tx *store.Tx) {
	if tx.Err() != nil {
		return
	}
	d.commitCount++
	tx.ExecScript(fmt.Sprintf(`INSERT INTO commits VALUES ('%s', %d, now())
ON CONFLICT (writer) DO UPDATE SET number = excluded.number, made = excluded.made; COMMIT`, d.writerID, d.commitCount))
	commitErr := tx.Err()
	if !store.IsConnectionLost(commitErr) {
		return
	}
	for {
		tx.Reset()
		tx.Begin(d.BeginWrite) // acquiring the write lock proves that the earlier transaction has ended
		const query = "SELECT number FROM commits WHERE writer = $1"
		committed := d.HasTable(tx, "commits") && slices.Contains(tx.QueryColumn[int64](query, d.writerID), d.commitCount)
		if tx.Err() == nil {
			tx.Reset()
			if !committed {
				tx.Fail(commitErr)
			}
			return
		}
		d.reportError(tx.Err())
		time.Sleep(connectTimeout)
	}
}

// The server flushes each commit before it replies, and manages its own files, so these methods do nothing.
func (*dialect) Sync() error                           { return nil }
func (*dialect) Checkpoint(*store.Store) error         { return nil }
func (*dialect) EraseDeleted(*store.Store, bool) error { return nil }
func (*dialect) ReleaseReserve(*store.Store) func()    { return func() {} }

func (*dialect) DisableZeroing(step func(*store.Tx) error) func(*store.Tx) error { return step }

func (d *dialect) ClassifyError(err error) error {
	failure, fromServer := errors.AsType[*pgconn.PgError](err)
	if !fromServer && !isConnectionFailure(err) {
		return err
	}
	// See "PostgreSQL Error Codes" in its manual.
	switch {
	case !fromServer, strings.HasPrefix(failure.Code, "08"), strings.HasPrefix(failure.Code, "57P"),
		failure.Code == "25P03", failure.Code == "25006":
		return protocol.Internal(store.KindUnreachable, "no connection to the thread store %s; try again: %v", d.name, err)
	case failure.Code == "53100":
		return protocol.Internal(store.KindFull, "cannot write the thread store %s: the disk is full; free disk space and try again: %v",
			d.name, err)
	case failure.Code == "55P03":
		return protocol.Internal("storeBusy", "the thread store %s is locked by another process: %v", d.name, err)
	case failure.Code == "XX001", failure.Code == "XX002":
		return protocol.Internal("storeDamaged", "the thread store %s is damaged; restore it from a backup: %v", d.name, err)
	case failure.Code == "42P05", failure.Code == "26000": // a prepared statement exists already, or does not exist
		return protocol.Internal("storeFailed", "the thread store %s needs one server session for each connection: "+
			"connect directly, or set the pooler to session mode (pool_mode = session in PgBouncer): %v", d.name, err)
	case failure.Code == "22021":
		return protocol.InvalidParams(protocol.KindInvalidParams,
			"the thread store %s rejects an id, key or path that contains NUL or invalid UTF-8: %v", d.name, err)
	}
	return protocol.Internal("storeFailed", "the thread store %s failed: %v", d.name, err)
}

func isConnectionFailure(err error) bool {
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	_, network := errors.AsType[*net.OpError](err)
	connectionErrors := []error{driver.ErrBadConn, sql.ErrConnDone, pgconn.ErrConnClosed, io.ErrUnexpectedEOF, io.EOF}
	isLost := slices.ContainsFunc(connectionErrors, func(target error) bool { return errors.Is(err, target) })
	return connecting || network || pgconn.Timeout(err) || isLost
}
