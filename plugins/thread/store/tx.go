package store

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strconv"
	"strings"

	"spindle/sdk/protocol"
)

const maxCachedStatements = 96

// The data.kind values of the errors that this package handles.
const (
	KindUnreachable = "storeUnreachable"
	KindFull        = "storeFull"
)

// IsConnectionLost reports whether err ended a transaction by losing its connection. Nothing of that transaction is committed.
func IsConnectionLost(err error) bool { return protocol.HasKind(err, KindUnreachable) }

// Tx is a transaction on a reusable connection. After a failure its methods do nothing and return zero values, and the
// first failure is the transaction's result.
type Tx struct {
	ctx        context.Context // the context of the current read; a write shares its commit, so it cannot be cancelled
	db         *sql.DB
	conn       *sql.Conn // nil from a lost connection until the next transaction
	dialect    Dialect
	statements map[string]*sql.Stmt
	open       bool
	store      *Store
	err        error
}

// Context returns the context of the current transaction.
func (tx *Tx) Context() context.Context { return tx.ctx }

// Err returns the transaction's first failure.
func (tx *Tx) Err() error { return tx.err }

// TakeErr returns and clears the failure, so that a [Dialect] can run further statements.
func (tx *Tx) TakeErr() error {
	err := tx.err
	tx.err = nil
	return err
}

// Fail makes err the transaction's result, unless err is nil or the transaction has already failed.
func (tx *Tx) Fail(err error) {
	switch {
	case tx.err != nil || err == nil:
	case tx.ctx.Err() != nil:
		tx.err = newCancelledError()
	default:
		tx.err = tx.dialect.ClassifyError(err)
	}
}

func newCancelledError() error {
	return protocol.InvalidRequest(protocol.KindCancelled, "the read of the thread store was cancelled")
}

// statementContext returns the context that interrupts a statement waiting for a server. SQLite's statements do not
// wait, and a cancellable context would cost each a goroutine, so prepare checks it between statements instead.
func (tx *Tx) statementContext() context.Context {
	if tx.store.IsShared() {
		return tx.ctx
	}
	return context.Background()
}

// Connect opens a connection if tx has none.
func (tx *Tx) Connect() {
	if tx.conn == nil {
		var err error
		tx.conn, err = tx.db.Conn(tx.ctx)
		tx.Fail(err)
	}
}

// Disconnect discards the connection.
func (tx *Tx) Disconnect() {
	if tx.conn != nil {
		tx.closeStatements()
		_ = tx.conn.Raw(func(any) error { return driver.ErrBadConn }) // Close would put it back in the pool
		tx.conn = nil
	}
}

func (tx *Tx) closeStatements() {
	for _, statement := range tx.statements {
		_ = statement.Close() // Close only repeats the error of the last execution
	}
	clear(tx.statements)
}

// Begin starts a transaction with one of the [Dialect]'s begin methods.
func (tx *Tx) Begin(start func(*Tx)) {
	start(tx)
	tx.open = tx.conn != nil // a failed start may still have opened a transaction
}

func (tx *Tx) commit() {
	tx.dialect.Commit(tx)
	tx.open = tx.open && tx.err != nil
}

// Reset rolls back an uncommitted transaction, and prepares tx for the next one.
func (tx *Tx) Reset() {
	tx.ctx = context.Background()
	if tx.open && !IsConnectionLost(tx.err) {
		tx.err = nil
		tx.Exec("ROLLBACK") // this fails harmlessly if the database has already rolled back
	}
	if IsConnectionLost(tx.err) {
		tx.Disconnect()
	}
	tx.open, tx.err = false, nil
	if len(tx.statements) > maxCachedStatements {
		tx.closeStatements()
	}
}

func (tx *Tx) run(work func(*Tx) error) error {
	if tx.err != nil {
		return tx.err
	}
	err := work(tx)
	return cmp.Or(tx.err, err)
}

// runInSavepoint runs work, and rolls back only its changes if it fails.
func (tx *Tx) runInSavepoint(work func(*Tx) error) error {
	tx.Exec("SAVEPOINT job")
	if tx.err != nil {
		return tx.err
	}
	err := tx.run(work)
	if err != nil {
		tx.err = nil
		tx.Exec("ROLLBACK TO SAVEPOINT job")
		if tx.err != nil && !IsConnectionLost(tx.err) {
			tx.err = err // the failure aborted the whole transaction, as a full disk can
		}
	}
	tx.Exec("RELEASE SAVEPOINT job")
	return err
}

func (tx *Tx) prepare(query string) *sql.Stmt {
	tx.Fail(tx.ctx.Err())
	if tx.err != nil {
		return nil
	}
	statement := tx.statements[query]
	if statement == nil {
		var err error
		statement, err = tx.conn.PrepareContext(tx.statementContext(), query)
		if err != nil {
			tx.Fail(err)
			return nil
		}
		tx.statements[query] = statement
	}
	return statement
}

// Exec runs a statement, and returns the number of rows that it changed.
func (tx *Tx) Exec(query string, args ...any) (changed int64) {
	statement := tx.prepare(query)
	if statement == nil {
		return 0
	}
	result, err := statement.ExecContext(tx.statementContext(), args...)
	if err == nil {
		changed, err = result.RowsAffected()
	}
	tx.Fail(err)
	return changed
}

// ExecScript runs statements without caching them as prepared statements.
func (tx *Tx) ExecScript(statements string) {
	if tx.err == nil {
		_, err := tx.conn.ExecContext(tx.statementContext(), statements)
		tx.Fail(err)
	}
}

// query returns nil if it fails.
func (tx *Tx) query(query string, args ...any) *sql.Rows {
	statement := tx.prepare(query)
	if statement == nil {
		return nil
	}
	rows, err := statement.QueryContext(tx.statementContext(), args...)
	tx.Fail(err)
	return rows
}

// QueryRows returns one T for each row of query. columns returns the scan targets within a T.
func (tx *Tx) QueryRows[T any](columns func(*T) []any, query string, args ...any) (all []T) {
	rows := tx.query(query, args...)
	if rows == nil {
		return nil
	}
	defer rows.Close()
	var row, zero T
	for targets := columns(&row); rows.Next(); row = zero {
		tx.Fail(rows.Scan(targets...))
		if tx.err != nil {
			return nil
		}
		all = append(all, row)
	}
	tx.Fail(rows.Err())
	return all
}

// QueryColumn returns the values of a query that selects one column.
func (tx *Tx) QueryColumn[T any](query string, args ...any) []T {
	return tx.QueryRows(func(value *T) []any { return []any{value} }, query, args...)
}

// First returns the first element of all, and whether there is one.
func First[T any](all []T) (value T, found bool) {
	if len(all) == 0 {
		return value, false
	}
	return all[0], true
}

func (tx *Tx) encode(value any) []byte {
	data, err := protocol.Marshal(value)
	tx.Fail(err)
	return data
}

// jsonColumn is a scan target that decodes a JSON column into target.
type jsonColumn struct{ target any }

func (j jsonColumn) Scan(source any) error {
	data, ok := source.([]byte)
	if !ok {
		return fmt.Errorf("a stored record is %T, not bytes", source)
	}
	return protocol.Unmarshal(data, j.target)
}

// encodeBool returns the stored form of a boolean.
func encodeBool(on bool) int64 {
	if on {
		return 1
	}
	return 0
}

// Arguments collects the bound values of a query that is built from fragments.
type Arguments []any

// Add appends value, and returns its placeholder.
func (a *Arguments) Add(value any) string {
	*a = append(*a, value)
	return "$" + strconv.Itoa(len(*a))
}

// addList appends values, and returns the operand of an IN condition. With no values, that matches no row.
func (a *Arguments) addList(values []string) string {
	if len(values) == 0 {
		return "(NULL)"
	}
	placeholders := make([]string, len(values))
	for i, value := range values {
		placeholders[i] = a.Add(value)
	}
	return "(" + strings.Join(placeholders, ", ") + ")"
}
