package tool

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"unicode"

	"spindle/plugins/turn/model"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const (
	maxSearchResults = 8
	maxQueryTerms    = 32

	// minSubstringLength is the length from which a query term also matches inside a word, such as a plural or a camel-case name.
	minSubstringLength = 4

	// The weights of a query term in a tool's name and of the whole name in the query, relative to a term in the description.
	nameTermWeight  = 3
	exactNameWeight = 1000
)

type searchCandidate struct {
	definition model.Function
	name, text string // see joinWords
	score      float64
}

// searchTools returns the definitions of the tools that best match query, one on each line.
// It omits those that would exceed maxBytes, but never the first, since a truncated schema is unusable.
func searchTools(tools []model.Tool, query string, maxBytes int) string {
	var result []byte
	ranked := rankTools(tools, strings.ToLower(query))
	for _, candidate := range ranked[:min(len(ranked), maxSearchResults)] {
		line := protocol.MustMarshal(candidate.definition)
		if result != nil && len(result)+len(line) > maxBytes {
			break
		}
		result = append(append(result, line...), '\n')
	}
	if result == nil {
		return "No tool matches. Search with other keywords, or for one of these names: " + formatToolNames(tools)
	}
	return string(result)
}

// rankTools returns the tools that contain a term of query, best first. A term's weight is its inverse document frequency.
func rankTools(tools []model.Tool, query string) []searchCandidate {
	words := strings.FieldsFunc(query, func(r rune) bool { return isSeparator(r) && r != '_' && r != '-' })
	candidates := make([]searchCandidate, len(tools))
	for i, listed := range tools {
		name := sdk.QualifyToolName(listed.Namespace, listed.Name)
		description := strings.TrimSpace(listed.Description + "\n" + listed.NamespaceDescription)
		candidates[i] = searchCandidate{
			definition: model.Function{Name: name, Description: description, Parameters: listed.Parameters},
			name:       joinWords(name), text: joinWords(name + " " + description),
		}
		if slices.Contains(words, strings.ToLower(name)) || slices.Contains(words, strings.ToLower(listed.Name)) {
			candidates[i].score = exactNameWeight
		}
	}
	terms := strings.FieldsFunc(query, isSeparator)
	for _, term := range terms[:min(len(terms), maxQueryTerms)] {
		if len(term) < minSubstringLength {
			scoreTerm(candidates, " "+term+" ")
		} else {
			scoreTerm(candidates, strings.TrimSuffix(term, "s"))
		}
	}
	candidates = slices.DeleteFunc(candidates, func(candidate searchCandidate) bool { return candidate.score == 0 })
	slices.SortStableFunc(candidates, func(a, b searchCandidate) int { return cmp.Compare(b.score, a.score) })
	return candidates
}

func isSeparator(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }

// joinWords returns the words of text in lower case, each between spaces.
func joinWords(text string) string {
	return " " + strings.Join(strings.FieldsFunc(strings.ToLower(text), isSeparator), " ") + " "
}

func scoreTerm(candidates []searchCandidate, term string) {
	var matches []*searchCandidate
	for i := range candidates {
		if strings.Contains(candidates[i].text, term) {
			matches = append(matches, &candidates[i])
		}
	}
	for _, match := range matches {
		weight := math.Log1p(float64(len(candidates)) / float64(len(matches)))
		if strings.Contains(match.name, term) {
			weight *= nameTermWeight
		}
		match.score += weight
	}
}
