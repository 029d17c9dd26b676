package store

import (
	"strconv"
	"strings"
)

const (
	titleOrdinal = 0

	// A search may first look up initialBudget index candidates, and budgetGrowth times as many in each further attempt. A
	// sequential scan reads about scannedPerLookup messages in the time of one lookup.
	initialBudget    = 256
	budgetGrowth     = 4
	scannedPerLookup = 8

	sampledThreads = 8
)

func (tx *Tx) addMessage(threadID string, ordinal int64, text string) {
	if text != "" {
		tx.Exec("INSERT INTO messages (thread_id, ordinal, folded) VALUES ($1, $2, $3)", threadID, ordinal, Fold(text))
	}
}

func (tx *Tx) deleteMessages(threadID string, from, through int64) {
	const selection = " FROM messages WHERE thread_id = $1 AND ordinal BETWEEN $2 AND $3"
	tx.dialect.RemoveFromIndex(tx, "SELECT id"+selection, threadID, from, through)
	tx.Exec("DELETE"+selection, threadID, from, through)
}

// ListMatchingOrdinals returns the ordinals, starting at from, of up to limit items of a thread that contain term.
// Ordinal 0 is the title.
func (tx *Tx) ListMatchingOrdinals(threadID, term string, from int64, limit int) []int64 {
	return tx.QueryColumn[int64]("SELECT ordinal FROM messages WHERE thread_id = $1 AND ordinal >= $2 AND "+
		tx.dialect.BuildContains("folded", "$3")+" ORDER BY ordinal LIMIT $4", threadID, from, Fold(term), limit)
}

// searchPlan alternates between two strategies with a growing budget, so that its cost stays close to that of the
// cheaper one. Looking up the index's candidates is cheap for a rare term; scanning the threads in list order is cheap
// for a common one.
type searchPlan struct {
	tx      *Tx
	query   Query
	term    string
	through int64 // the last ordinal to search
}

func (tx *Tx) searchThreads(q Query) []Thread {
	s := searchPlan{tx: tx, query: q, term: Fold(q.Term), through: MaxOrdinal}
	if q.TitleOnly {
		s.through = titleOrdinal
	}
	for budget := initialBudget; tx.err == nil; budget *= budgetGrowth {
		if page, complete := s.searchIndex(budget); complete {
			return page
		}
		if page, complete := s.scanThreads(budget); complete {
			return page
		}
	}
	return nil
}

func (s searchPlan) buildMatchCondition(args *Arguments) string {
	return "ordinal <= " + args.Add(s.through) + " AND " + s.tx.dialect.BuildContains("folded", args.Add(s.term))
}

// searchIndex reads messages only if the number of candidates is within budget. complete reports whether page is the result.
func (s searchPlan) searchIndex(budget int) (page []Thread, complete bool) {
	var args Arguments
	query := s.tx.dialect.BuildCandidateQuery(&args, s.term) + " LIMIT " + args.Add(budget)
	ids := s.tx.QueryColumn[int64](query, args...)
	if len(ids) == 0 || len(ids) == budget {
		return nil, len(ids) == 0
	}
	list := make([]string, len(ids))
	for i, id := range ids {
		list[i] = strconv.FormatInt(id, 10) // inlined, because the ids may exceed the limit on bound parameters
	}
	args = nil
	condition := "id IN (SELECT thread_id FROM messages WHERE messages.id IN (" + strings.Join(list, ", ") + ")"
	condition += " AND " + s.buildMatchCondition(&args) + ")"
	return s.tx.listWhere(s.query, &args, condition), true
}

// scanThreads searches as many threads from the start of the list as budget allows. complete reports whether page is the result.
func (s searchPlan) scanThreads(budget int) (page []Thread, complete bool) {
	threads := budget * scannedPerLookup / s.estimateMessagesPerThread()
	if threads < s.query.Limit {
		return nil, false
	}
	var args Arguments
	key, singleRow := string(s.query.Sort), s.query
	singleRow.Limit = 1
	query := "SELECT " + key + singleRow.buildClauses(&args, nil) + " OFFSET " + args.Add(threads)
	boundary, hasMore := First(s.tx.QueryColumn[int64](query, args...))

	args = nil
	conditions := []string{"(SELECT 1 FROM messages WHERE thread_id = threads.id AND " + s.buildMatchCondition(&args) + " LIMIT 1) = 1"}
	if hasMore && s.query.Ascending {
		conditions = append(conditions, key+" <= "+args.Add(boundary))
	} else if hasMore {
		conditions = append(conditions, key+" >= "+args.Add(boundary))
	}
	page = s.tx.listWhere(s.query, &args, conditions...)
	return page, !hasMore || len(page) == s.query.Limit
}

func (s searchPlan) estimateMessagesPerThread() int {
	var args Arguments
	sample := s.query
	sample.Limit = sampledThreads
	query := "SELECT count(*) FROM messages WHERE ordinal <= " + args.Add(s.through)
	query += " AND thread_id IN (SELECT id" + sample.buildClauses(&args, nil) + ")"
	count, _ := First(s.tx.QueryColumn[int](query, args...))
	return max(1, count/sampledThreads)
}
