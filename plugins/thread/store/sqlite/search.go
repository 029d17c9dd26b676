package sqlite

import (
	"fmt"
	"strings"

	"spindle/plugins/thread/store"
	"spindle/sdk/protocol"
)

// The index contains every message up to its highest id. Later messages are scanned directly, so results are current
// even when indexing lags.
const (
	createTrigrams = `CREATE VIRTUAL TABLE trigrams USING fts5(folded,
content='', contentless_delete=1, detail=none, tokenize='trigram case_sensitive 1');
		CREATE VIRTUAL TABLE trigram_uses USING fts5vocab(trigrams, instance)`
	lastIndexedID = `coalesce((SELECT max(id) FROM trigrams_docsize), 0)`

	// selectRarestTrigrams selects, from a JSON list of trigrams, those that are worth intersecting. Iterating over a much
	// more frequent trigram costs more than reading the few false positives that it would exclude. Rarity is estimated by
	// the rowid of a trigram's 32nd occurrence.
	selectRarestTrigrams = `WITH estimates (trigram, rarity) AS MATERIALIZED (
			SELECT value, coalesce((SELECT rowid FROM trigrams WHERE trigrams MATCH value LIMIT 1 OFFSET 31), 2 * ` + lastIndexedID + `)
			FROM json_each(%s))
		SELECT group_concat(trigram, ' ') FROM estimates WHERE rarity * 8 >= (SELECT max(rarity) FROM estimates)`

	maxQueryTrigrams = 16
	indexBatchRows   = 128
	indexBatchBytes  = 16 << 10
)

func (*dialect) BuildContains(column, substring string) string {
	return "instr(" + column + ", " + substring + ") > 0"
}

func (d *dialect) BuildCandidateQuery(args *store.Arguments, term string) string {
	unindexed := " UNION ALL SELECT id FROM messages WHERE id > " + lastIndexedID + " AND " + d.BuildContains("folded", args.Add(term))
	runes := []rune(term)
	if len(runes) < 3 { // match every trigram that starts with term
		return "SELECT doc FROM trigram_uses WHERE term >= " + args.Add(term) + " AND term <= " +
			args.Add(term+"\U0010FFFF\U0010FFFF") + unindexed
	}
	// Sample from the end, where terms with a common prefix differ.
	var trigrams []string
	for end, stride := len(runes), 1+(len(runes)-3)/maxQueryTrigrams; end >= 3; end -= stride {
		trigrams = append(trigrams, `"`+strings.ReplaceAll(string(runes[end-3:end]), `"`, `""`)+`"`)
	}
	list, _ := protocol.Marshal(trigrams) // strings always encode
	return "SELECT rowid FROM trigrams WHERE trigrams MATCH (" + fmt.Sprintf(selectRarestTrigrams, args.Add(string(list))) + ")" + unindexed
}

func (d *dialect) IndexBatch(tx *store.Tx) bool {
	if d.Temporary {
		return false
	}
	type message struct{ id, size int64 }
	pending := tx.QueryRows(func(m *message) []any { return []any{&m.id, &m.size} },
		"SELECT id, octet_length(folded) FROM messages WHERE id > "+lastIndexedID+" ORDER BY id LIMIT $1", indexBatchRows)
	if len(pending) == 0 {
		return false
	}
	batchSize := 0
	for size := int64(0); batchSize < len(pending) && size < indexBatchBytes; batchSize++ {
		size += pending[batchSize].size
	}
	// Two trailing spaces make the last two characters of a text start trigrams too.
	const insert = "INSERT INTO trigrams (rowid, folded) SELECT id, folded || '  ' FROM messages WHERE id BETWEEN $1 AND $2"
	tx.Exec(insert, pending[0].id, pending[batchSize-1].id)
	return batchSize < len(pending) || batchSize == indexBatchRows
}

func (*dialect) RemoveFromIndex(tx *store.Tx, query string, args ...any) {
	tx.Exec("DELETE FROM trigrams WHERE rowid IN ("+query+")", args...)
}
