package patch

import (
	"errors"
	"slices"
	"strings"
	"unicode"
)

// normalizers are applied to lines before comparison, strictest first. A match at any position under one normalizer takes
// precedence over an earlier match under the next.
var normalizers = [...]func(string) string{
	func(line string) string { return line },
	func(line string) string { return strings.TrimRightFunc(line, unicode.IsSpace) },
	strings.TrimSpace,
	func(line string) string { return strings.Map(normalizePunctuation, strings.TrimSpace(line)) },
}

func normalizePunctuation(r rune) rune {
	switch {
	case r >= '‐' && r <= '―', r == '−':
		return '-'
	case r >= '‘' && r <= '‛':
		return '\''
	case r >= '“' && r <= '‟':
		return '"'
	case r > unicode.MaxASCII && unicode.IsSpace(r):
		return ' '
	}
	return r
}

var errTooRepetitive = errors.New("the search exceeded its comparison limit, because the file has too many identical lines")

// searcher finds line sequences through an index, so that no search scans the whole file.
type searcher struct {
	lines   []string
	indexes [len(normalizers)]*lineIndex

	// remainingComparisons limits the line comparisons of all searches, which keeps the total time linear.
	remainingComparisons int
}

// lineIndex assigns an id to each distinct line of a file under one normalizer.
type lineIndex struct {
	lineIDs   map[string]int32
	fileIDs   []int32
	positions [][]int32 // ascending line indexes, by line id
}

func newSearcher(lines []string) *searcher {
	return &searcher{lines: lines, remainingComparisons: 200_000_000 + 64*len(lines)}
}

func (s *searcher) getIndex(level int) *lineIndex {
	if s.indexes[level] == nil {
		index := &lineIndex{lineIDs: make(map[string]int32, len(s.lines)), fileIDs: make([]int32, len(s.lines))}
		for i, line := range s.lines {
			line = normalizers[level](line)
			id, known := index.lineIDs[line]
			if !known {
				id = int32(len(index.positions))
				index.lineIDs[line], index.positions = id, append(index.positions, nil)
			}
			index.fileIDs[i], index.positions[id] = id, append(index.positions[id], int32(i))
		}
		s.indexes[level] = index
	}
	return s.indexes[level]
}

// match is the result of a search. A line index is -1 where there is none.
type match struct {
	index       int
	alternative int // the next match under the same normalizer
	exact       bool
}

// find returns the first match of expected at or after from. For an exact match after from,
// it searches for an alternative only if checkUnique is set.
func (s *searcher) find(expected []string, from int, checkUnique bool) (match, error) {
	for level := range normalizers {
		found := match{index: s.findAtLevel(level, expected, from), alternative: -1, exact: level == 0}
		if found.index >= 0 && (checkUnique || !found.exact || found.index == from) {
			found.alternative = s.findAtLevel(level, expected, found.index+1)
		}
		if s.remainingComparisons < 0 {
			return match{index: -1}, errTooRepetitive
		}
		if found.index >= 0 {
			return found, nil
		}
	}
	return match{index: -1}, nil
}

// findAtLevel returns the first match at or after from under normalizers[level], or -1. It tests only the positions of the
// least frequent expected line.
func (s *searcher) findAtLevel(level int, expected []string, from int) int {
	index := s.getIndex(level)
	ids, rarest := make([]int32, len(expected)), 0
	for i, line := range expected {
		id, known := index.lineIDs[normalizers[level](line)]
		if !known {
			return -1
		}
		ids[i] = id
		if len(index.positions[id]) < len(index.positions[ids[rarest]]) {
			rarest = i
		}
	}
	positions := index.positions[ids[rarest]]
	first, _ := slices.BinarySearch(positions, int32(from+rarest))
	for _, position := range positions[first:] {
		start, matchCount := int(position)-rarest, 0
		if start+len(ids) > len(index.fileIDs) || s.remainingComparisons < 0 {
			break
		}
		for matchCount < len(ids) && index.fileIDs[start+matchCount] == ids[matchCount] {
			matchCount++
		}
		if matchCount == len(ids) {
			return start
		}
		s.remainingComparisons -= matchCount + 1
	}
	return -1
}
