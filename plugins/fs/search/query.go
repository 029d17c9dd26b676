package search

import (
	"strings"
	"sync"

	"github.com/junegunn/fzf/src/algo"
)

// The maximum score of fzf's "path" scheme for one character, and its maximum bonus for the first character of a term.
const (
	maxCharacterScore = 16 + 9
	maxStartBonus     = 9
)

var initScheme = sync.OnceFunc(func() { algo.Init("path") })

// query is a list of terms, all of which must match.
type query struct {
	terms    []term
	word     []byte // the whole query, if it is a single term without operators or slashes
	maxScore int
}

type term struct {
	pattern []rune // in lower case, without accents
	match   algo.Algo
	negated bool
}

func parseQuery(text string) *query {
	initScheme()
	q := &query{}
	const escapedSpace = "\x00" // cannot occur in a path
	words := strings.Fields(strings.ReplaceAll(string(canonicalize([]byte(text))), `\ `, escapedSpace))
	for _, word := range words {
		word = strings.ReplaceAll(word, escapedSpace, " ")
		t, isPlain := parseTerm(word)
		if len(t.pattern) == 0 {
			continue
		}
		q.terms = append(q.terms, t)
		if !t.negated {
			q.maxScore += len(t.pattern)*maxCharacterScore + maxStartBonus
		}
		if isPlain && len(words) == 1 && !strings.Contains(word, "/") {
			q.word = []byte(word)
		}
	}
	return q
}

func parseTerm(word string) (t term, isPlain bool) {
	word, t.negated = strings.CutPrefix(word, "!")
	word, isPrefix := strings.CutPrefix(word, "^")
	word, isExact := strings.CutPrefix(word, "'")
	if len(word) > 1 && word[0] == '\\' && strings.Contains("!^'", word[1:2]) {
		word = word[1:]
	}
	word, isSuffix := strings.CutSuffix(word, "$")
	if literal, isEscaped := strings.CutSuffix(word, `\`); isSuffix && isEscaped {
		word, isSuffix = literal+"$", false
	}
	switch {
	case isPrefix && isSuffix:
		t.match = algo.EqualMatch
	case isPrefix:
		t.match = algo.PrefixMatch
	case isSuffix:
		t.match = algo.SuffixMatch
	case isExact || t.negated:
		t.match = algo.ExactMatchNaive
	default:
		t.match, isPlain = algo.FuzzyMatchV2, true
	}
	t.pattern = algo.NormalizeRunes([]rune(strings.ToLower(word)))
	return t, isPlain
}
