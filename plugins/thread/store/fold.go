package store

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// Fold returns text in lower case and in NFC, so that texts which differ only
// in letter case or in normalization form have the same result.
func Fold(text string) string {
	lower := strings.Map(foldRune, norm.NFD.String(text))
	if strings.ContainsRune(lower, dotAbove) {
		lower = removeDotsOfI(lower)
	}
	return norm.NFC.String(lower)
}

const dotAbove = '\u0307'

// removeDotsOfI makes U+0130, the capital of a Turkish i, fold to i, though it decomposes to I and a dot.
func removeDotsOfI(decomposed string) string {
	var result strings.Builder
	var base rune
	for offset, r := range decomposed {
		if norm.NFD.PropertiesString(decomposed[offset:]).CCC() == 0 {
			base = r
		}
		if r != dotAbove || base != 'i' {
			result.WriteRune(r)
		}
	}
	return result.String()
}

func foldRune(r rune) rune {
	switch {
	case r == 0: // SQL text cannot contain NUL
		return unicode.ReplacementChar
	case r < unicode.MaxASCII && (r < 'A' || r > 'Z'): // the common case
		return r
	}
	return unicode.ToLower(unicode.ToUpper(r))
}

// RuneRange is the runes of a text from index Start up to, but not including, End.
type RuneRange struct{ Start, End int }

// FindMatches returns up to limit matches of term in text, after the first skip.
// Each covers whole characters of text, with their combining marks.
func FindMatches(text, term string, skip, limit int) (matches []RuneRange) {
	folded, term := Fold(text), Fold(term)
	segments := segmentCursor{rest: text}
	for end := 0; len(matches) < limit; skip-- {
		index := strings.Index(folded[end:], term)
		if index < 0 {
			break
		}
		start := end + index
		end = start + len(term)
		if skip <= 0 {
			matches = append(matches, RuneRange{Start: segments.seek(start).Start, End: segments.seek(end - 1).End})
		}
	}
	return matches
}

// segmentCursor steps through a text's normalization segments, which fold independently of each other.
type segmentCursor struct {
	rest      string
	current   RuneRange
	foldedEnd int // in bytes
}

// seek advances to the segment that folds to the byte at foldedOffset.
func (c *segmentCursor) seek(foldedOffset int) RuneRange {
	for c.foldedEnd <= foldedOffset && c.rest != "" {
		segment := c.rest[:norm.NFC.NextBoundaryInString(c.rest, true)]
		c.rest = c.rest[len(segment):]
		c.current = RuneRange{Start: c.current.End, End: c.current.End + utf8.RuneCountInString(segment)}
		c.foldedEnd += len(Fold(segment))
	}
	return c.current
}
