package store

import (
	_ "embed"
	"fmt"
	"strings"

	"spindle/sdk/protocol"
)

// Format is the number of the last migration.
const Format = 2

//go:embed migrations/001.sql
var migration1 string

//go:embed migrations/002.sql
var migration2 string

// migration is a script, and the changes to existing rows that SQL cannot express.
type migration struct {
	script      string
	convertRows func(*Tx)
}

// listMigrations returns the migrations, which are numbered from 1. A released migration never changes.
func listMigrations() [Format]migration {
	return [...]migration{{script: migration1}, {script: migration2, convertRows: (*Tx).convertToFormat2}}
}

func (tx *Tx) readFormat() int {
	if !tx.dialect.HasTable(tx, "migrations") {
		return 0
	}
	version, _ := First(tx.QueryColumn[int]("SELECT coalesce(max(version), 0) FROM migrations"))
	return version
}

// NeedsMigration reports whether the store has an older format. It fails tx for a newer format, or for an empty database
// if existing is set. It only reads, so a rejected store is unchanged. name identifies the store in errors.
func (tx *Tx) NeedsMigration(name string, existing bool) bool {
	version := tx.readFormat()
	if version == 0 && existing {
		tx.Fail(protocol.Internal("storeFailed", "%s is not a thread store", name))
	}
	if version > Format {
		tx.Fail(protocol.Internal("storeTooNew",
			"the thread store %s has format %d, from a newer Spindle; this one reads up to format %d: upgrade Spindle", name, version,
			Format))
	}
	return version < Format
}

// Migrate upgrades the store to [Format] in one transaction.
func (s *Store) Migrate() error { return s.WriteWithoutMaintenance(applyMigrations) }

func applyMigrations(tx *Tx) error {
	all, initial := listMigrations(), tx.readFormat()
	for version := initial; version < Format; version++ {
		tx.ExecScript(tx.dialect.ExpandSchema(all[version].script))
		if convertRows := all[version].convertRows; convertRows != nil && initial > 0 {
			convertRows(tx)
		}
		tx.Exec("INSERT INTO migrations (version) VALUES ($1)", version+1)
	}
	return nil
}

// RepeatForFencedTables repeats script for each table that rejects the writes of older hosts, with the table's name in %[1]s.
func RepeatForFencedTables(script string) string {
	var scripts []string
	for _, name := range []string{"threads", "heads", "turns", "items", "history", "messages", "blobs", "records"} {
		scripts = append(scripts, fmt.Sprintf(script, name))
	}
	return strings.Join(scripts, ";\n")
}

// convertToFormat2 normalizes the text that search reads, and requests the
// erasure of what format 1 has left of deleted threads.
func (tx *Tx) convertToFormat2() {
	type message struct {
		id, ordinal      int64
		threadID, folded string
	}
	columns := func(m *message) []any { return []any{&m.id, &m.threadID, &m.ordinal, &m.folded} }
	const nonASCII = `SELECT id, thread_id, ordinal, folded FROM messages
		WHERE id > $1 AND octet_length(folded) <> length(folded) ORDER BY id LIMIT 64`
	for lastID := int64(0); ; {
		batch := tx.QueryRows(columns, nonASCII, lastID)
		if len(batch) == 0 {
			break
		}
		for _, m := range batch {
			if Fold(m.folded) != m.folded { // a new row has a new id, and so is indexed again
				tx.deleteMessages(m.threadID, m.ordinal, m.ordinal)
				tx.addMessage(m.threadID, m.ordinal, m.folded)
			}
			lastID = m.id
		}
	}
	tx.RequestErasure()
}
