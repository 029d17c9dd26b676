package search

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/junegunn/fzf/src/algo"
	"github.com/junegunn/fzf/src/util"
)

// For a single-word query, these bonuses rank a match in the base name above any other score.
const (
	bonusFuzzyFile      = 1 << 16
	bonusEqualDirectory = 2 << 16
	bonusEqualFile      = 3 << 16
)

type match struct {
	root  *root
	path  string
	isDir bool
	score int
}

// ranking holds the best matches of one worker.
type ranking struct {
	query *query
	best  []match // by descending score, then by ascending path length
	slab  *util.Slab
	chars util.Chars // a field, to avoid an allocation for each path
}

func newRanking(q *query) *ranking { return &ranking{query: q, slab: util.MakeSlab(16<<10, 2<<10)} }

// loadText sets r.chars to the canonical form of text, and returns that form.
func (r *ranking) loadText(text []byte) []byte {
	r.chars = util.ToChars(text)
	if !r.chars.IsBytes() {
		text = canonicalize(text)
		r.chars = util.ToChars(text)
	}
	return text
}

// score returns an entry's score, and reports whether it matches and ranks among the best.
func (r *ranking) score(path, name []byte, isDir bool) (score int, ok bool) {
	score = r.getNameBonus(name, isDir, len(path))
	if !r.canRank(score+r.query.maxScore, len(path)) {
		return 0, false
	}
	r.loadText(path)
	for _, t := range r.query.terms {
		result, _ := t.match(false, true, true, &r.chars, t.pattern, false, r.slab)
		if (result.Start >= 0) == t.negated {
			return 0, false
		}
		score += max(result.Score, 0)
	}
	return score, r.canRank(score, len(path))
}

func (r *ranking) getNameBonus(name []byte, isDir bool, pathLength int) int {
	if r.query.word == nil {
		return 0
	}
	name, pattern := r.loadText(name), r.query.terms[0].pattern
	switch isEqual := r.chars.Length() == len(pattern) && bytes.EqualFold(name, r.query.word); {
	case isEqual && isDir:
		return bonusEqualDirectory
	case isEqual:
		return bonusEqualFile
	case isDir, !r.canRank(bonusFuzzyFile+r.query.maxScore, pathLength): // even a match would rank too low
		return 0
	}
	if result, _ := algo.FuzzyMatchV1(false, true, true, &r.chars, pattern, false, r.slab); result.Start < 0 {
		return 0
	}
	return bonusFuzzyFile
}

func (r *ranking) canRank(score, pathLength int) bool {
	if len(r.best) < maxResults {
		return true
	}
	worst := &r.best[maxResults-1]
	return score > worst.score || score == worst.score && pathLength <= len(worst.path)
}

func (r *ranking) add(m match) {
	index, _ := slices.BinarySearchFunc(r.best, m, func(a, b match) int {
		if order := cmp.Or(b.score-a.score, len(a.path)-len(b.path)); order != 0 {
			return order
		}
		return cmp.Or(strings.Compare(a.path, b.path), strings.Compare(a.root.name, b.root.name))
	})
	r.best = slices.Insert(r.best, index, m)
	r.best = r.best[:min(len(r.best), maxResults)]
}

// findMatchIndices returns the indexes of the runes in path that the query matched.
func (r *ranking) findMatchIndices(path string) []int64 {
	r.loadText([]byte(path))
	var matched []int
	for _, t := range r.query.terms {
		// No slab is passed, since fzf's backtrace reads slab cells that it does not clear.
		result, positions := t.match(false, true, true, &r.chars, t.pattern, true, nil)
		if positions != nil {
			matched = append(matched, *positions...)
			continue
		}
		for position := result.Start; position < result.End; position++ {
			matched = append(matched, position)
		}
	}
	return mapToOriginalIndices(path, matched)
}
