package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
)

// An INSERT statement is sent when it reaches either limit.
const (
	copyBatchRows  = 32
	copyBatchBytes = 1 << 20
)

// Table names a table, and the SELECT list that reads its rows for a copy.
type Table struct{ Name, Columns string }

// listTables returns every table that has thread data. A copy omits the leases, because their owners write to the
// source, and the message ids, which the target assigns.
func listTables() []Table {
	return []Table{
		{"threads", "*"}, {"heads", "thread_id, '' AS holder, 0 AS yielding, head"}, {"turns", "*"}, {"items", "*"}, {"history", "*"},
		{"messages", "thread_id, ordinal, folded"}, {"blobs", "*"}, {"records", "*"},
	}
}

// Progress counts the rows that a copy has written or, if Checking is set, verified.
type Progress struct {
	Checking    bool
	Done, Total int64
}

// Copy copies one snapshot of from into the empty store to, and returns the number of threads. It commits only if the
// rows that it reads back from to equal those of the snapshot.
func Copy(from, to *Store, progress func(Progress)) (threads int64, err error) {
	err = from.Read(context.Background(), func(source *Tx) error {
		var rows int64
		for _, t := range listTables() {
			rows += source.countRows(t.Name)
		}
		threads = source.countRows("threads")
		return to.WriteWithoutMaintenance(func(target *Tx) error { return copyAll(source, target, rows, progress) })
	})
	if err != nil {
		return 0, err
	}
	return threads, to.RunMaintenance()
}

func (tx *Tx) checkEmpty() error {
	for _, t := range listTables() {
		if len(tx.QueryColumn[int]("SELECT 1 FROM "+t.Name+" LIMIT 1")) > 0 {
			return errors.New("the target store has data already; it was not changed")
		}
	}
	return nil
}

func copyAll(source, target *Tx, total int64, progress func(Progress)) error {
	if err := target.checkEmpty(); err != nil {
		return err
	}
	status := Progress{Total: total}
	advance := func() {
		status.Done++
		progress(status)
	}
	sourceDigests := map[Table]digest{}
	for _, t := range listTables() {
		rows := insertBatch{tx: target, table: t.Name}
		sourceDigests[t] = source.scanTable(t, func(names []string, values []any) error {
			rows.addRow(names, values)
			if target.err == nil {
				advance()
			}
			return target.err
		})
		rows.flush()
		if source.err != nil {
			return source.err
		}
	}
	status.Checking, status.Done = true, 0
	for _, t := range listTables() {
		targetDigest := target.scanTable(t, func([]string, []any) error {
			advance()
			return nil
		})
		if targetDigest != sourceDigests[t] {
			return fmt.Errorf("the copied rows of table %s differ from the source's; the copy was rolled back", t.Name)
		}
	}
	return nil
}

func (tx *Tx) countRows(table string) int64 {
	count, _ := First(tx.QueryColumn[int64]("SELECT count(*) FROM " + table))
	return count
}

// digest is the sum of the hashes of rows, so it does not depend on their order.
type digest [sha256.Size / 8]uint64

func (d *digest) add(values []any) {
	row := sha256.New()
	for _, value := range values {
		data, isBytes := value.([]byte)
		if !isBytes {
			data = fmt.Append(nil, value)
		}
		fmt.Fprintf(row, "%T %d %s", value, len(data), data)
	}
	sum := row.Sum(nil)
	for i := range d {
		d[i] += binary.BigEndian.Uint64(sum[8*i:])
	}
}

// scanTable visits a table's rows one at a time, since they may not fit in memory.
func (tx *Tx) scanTable(t Table, visit func(names []string, values []any) error) (sum digest) {
	//nolint:rowserrcheck // VisitRows checks rows.Err
	rows := tx.query("SELECT " + t.Columns + " FROM " + t.Name)
	if rows == nil {
		return sum
	}
	tx.Fail(VisitRows(rows, func(names []string, values []any) error {
		sum.add(values)
		return visit(names, values)
	}))
	return sum
}

// VisitRows calls visit for each row, and closes rows. It reuses the values slice between calls.
func VisitRows(rows *sql.Rows, visit func(names []string, values []any) error) error {
	defer rows.Close()
	names, err := rows.Columns()
	values, destinations := make([]any, len(names)), make([]any, len(names))
	for i := range values {
		destinations[i] = &values[i]
	}
	for err == nil && rows.Next() {
		err = rows.Scan(destinations...)
		if err == nil {
			err = visit(names, values)
		}
	}
	return cmp.Or(err, rows.Err())
}

// insertBatch collects rows for one multi-row INSERT statement.
type insertBatch struct {
	tx     *Tx
	table  string
	suffix string // of the INSERT statement

	names, rows []string
	args        Arguments
	byteCount   int
}

func (b *insertBatch) addRow(names []string, values []any) {
	placeholders := make([]string, len(values))
	for i, value := range values {
		placeholders[i] = b.args.Add(value)
		switch value := value.(type) {
		case []byte:
			b.byteCount += len(value)
		case string:
			b.byteCount += len(value)
		}
	}
	b.names, b.rows = names, append(b.rows, "("+strings.Join(placeholders, ", ")+")")
	if len(b.rows) == copyBatchRows || b.byteCount >= copyBatchBytes {
		b.flush()
	}
}

func (b *insertBatch) flush() {
	if len(b.rows) > 0 {
		b.tx.Exec("INSERT INTO "+b.table+" ("+strings.Join(b.names, ", ")+") VALUES "+strings.Join(b.rows, ", ")+b.suffix, b.args...)
	}
	b.rows, b.args, b.byteCount = nil, nil, 0
}
