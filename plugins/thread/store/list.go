package store

import (
	"strconv"
	"strings"

	"spindle/sdk/protocol"
)

// SortKey is the column that orders a list.
type SortKey string

// The sort keys.
const (
	ByCreation SortKey = "created_ms"
	ByUpdate   SortKey = "updated_ms"
	ByRecency  SortKey = "recency_ms"
	BySection  SortKey = "section_position"
)

// GetValue returns the value of t in the key's column.
func (k SortKey) GetValue(t *Thread) int64 {
	switch k {
	case ByUpdate:
		return t.UpdatedMs
	case ByRecency:
		return t.RecencyMs
	case BySection:
		return t.SectionPosition
	default:
		return t.CreatedMs
	}
}

// Position is a cursor into a sorted list. With an empty ID, it lies after all threads that have Value.
type Position struct {
	Value int64
	ID    string
}

// Query selects one page of threads. A nil list or an empty string does not filter.
type Query struct {
	Sort      SortKey
	Ascending bool
	After     *Position
	Limit     int

	Archived                         bool
	SourceKinds, Providers, Cwds     []string
	IncludedIDs, ExcludedIDs         []string
	ParentID, AncestorID, AttachedTo string
	WithAttached                     bool
	Project, Section                 protocol.Optional[string]

	// Term is matched against titles and, unless TitleOnly is set, against messages.
	Term      string
	TitleOnly bool
}

// List returns a page of threads.
func (tx *Tx) ListThreads(q Query) []Thread {
	if q.Term != "" {
		return tx.searchThreads(q)
	}
	var args Arguments
	return tx.listWhere(q, &args)
}

func (tx *Tx) listWhere(q Query, args *Arguments, conditions ...string) []Thread {
	query := "SELECT " + threadColumns + q.buildClauses(args, conditions)
	return tx.QueryRows((*Thread).listScanTargets, query, *args...)
}

func (q Query) buildClauses(args *Arguments, more []string) string {
	comparison, direction := " < ", " DESC"
	if q.Ascending {
		comparison, direction = " > ", " ASC"
	}
	where, key := q.buildFilters(args), string(q.Sort)
	switch {
	case q.After == nil:
	case q.After.ID == "":
		where = append(where, key+comparison+args.Add(q.After.Value))
	default:
		where = append(where, "("+key+", id)"+comparison+"("+args.Add(q.After.Value)+", "+args.Add(q.After.ID)+")")
	}
	return " FROM threads WHERE " + strings.Join(append(where, more...), " AND ") +
		" ORDER BY " + key + direction + ", id" + direction + " LIMIT " + args.Add(q.Limit)
}

func (q Query) buildFilters(args *Arguments) []string {
	where := []string{"archived = " + strconv.FormatInt(encodeBool(q.Archived), 10)} // a literal selects the partial index
	oneOf := func(column string, values []string) {
		if values != nil {
			where = append(where, column+" IN "+args.addList(values))
		}
	}
	memberOf := func(column string, group protocol.Optional[string]) {
		if group.Value != nil {
			where = append(where, column+" = "+args.Add(*group.Value))
		} else if group.Present {
			where = append(where, column+" IS NULL")
		}
	}
	oneOf("source_kind", q.SourceKinds)
	oneOf("provider", q.Providers)
	oneOf("cwd", q.Cwds)
	oneOf("id", q.IncludedIDs)
	memberOf("project_id", q.Project)
	memberOf("section_id", q.Section)
	if len(q.ExcludedIDs) > 0 {
		where = append(where, "id NOT IN "+args.addList(q.ExcludedIDs))
	}
	switch {
	case q.AttachedTo != "":
		return append(where, "attached_to = "+args.Add(q.AttachedTo))
	case q.ParentID != "":
		return append(where, "parent_id = "+args.Add(q.ParentID))
	case q.AncestorID != "":
		return append(where, "id IN ("+buildDescendantsQuery(args.Add(q.AncestorID))+")")
	case q.WithAttached:
		return append(where, "listed = 1")
	}
	return append(where, "listed = 1", "attached_to IS NULL")
}
