package postgres

import (
	"strings"

	"spindle/plugins/thread/store"
)

// The server maintains this index, so IndexBatch and RemoveFromIndex do nothing.
const createTrigramIndex = `CREATE EXTENSION IF NOT EXISTS pg_trgm;
	CREATE INDEX messages_by_trigram ON messages USING gin (folded gin_trgm_ops)`

func (*dialect) BuildContains(column, substring string) string {
	return "strpos(" + column + ", " + substring + ") > 0"
}

func (*dialect) BuildCandidateQuery(args *store.Arguments, term string) string {
	literal := strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`).Replace(term)
	return "SELECT id FROM messages WHERE folded LIKE " + args.Add("%"+literal+"%")
}

func (*dialect) IndexBatch(*store.Tx) bool                 { return false }
func (*dialect) RemoveFromIndex(*store.Tx, string, ...any) {}
