package search

import (
	"bytes"
	"slices"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// canonicalize converts text to NFC, since macOS stores decomposed names, and unifies lower-case variants such as the two
// forms of sigma.
func canonicalize(text []byte) []byte {
	return bytes.Map(func(r rune) rune {
		if unicode.IsLower(r) {
			return unicode.ToLower(unicode.ToUpper(r))
		}
		return r
	}, norm.NFC.Bytes(text))
}

// mapToOriginalIndices converts rune positions in the canonical form of text to rune indexes in text.
func mapToOriginalIndices(text string, positions []int) []int64 {
	indices := []int64{}
	for originalIndex, composedIndex := 0, 0; text != ""; {
		size := norm.NFC.NextBoundaryInString(text, true)
		originalEnd := originalIndex + utf8.RuneCountInString(text[:size])
		composedEnd := composedIndex + utf8.RuneCountInString(norm.NFC.String(text[:size]))
		if slices.ContainsFunc(positions, func(index int) bool { return composedIndex <= index && index < composedEnd }) {
			for ; originalIndex < originalEnd; originalIndex++ {
				indices = append(indices, int64(originalIndex))
			}
		}
		text, originalIndex, composedIndex = text[size:], originalEnd, composedEnd
	}
	return indices
}
