package patch

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// maxComparedLines limits the expected lines that describeClosestLines compares with each line of the file.
	maxComparedLines = 12

	maxQuotedLines = 40
)

// describeClosestLines quotes the part of lines that is most similar to expected, with line numbers. It returns "" if none is similar.
func describeClosestLines(lines, expected []string) string {
	if len(lines) == 0 {
		return ""
	}
	scores := make([]float32, len(lines)) // by the index at which expected would start
	for offset, expectedLine := range expected[:min(len(expected), maxComparedLines)] {
		expectedLine = strings.TrimSpace(expectedLine)
		for index := offset; index < len(lines); index++ {
			scores[index-offset] += computeSimilarity(strings.TrimSpace(lines[index]), expectedLine)
		}
	}
	bestScore := slices.Max(scores)
	if bestScore == 0 {
		return ""
	}
	start := slices.Index(scores, bestScore)
	var text strings.Builder
	text.WriteString("\nThe closest lines of the file are:\n")
	for index := max(start-1, 0); index < min(start+min(len(expected), maxQuotedLines)+1, len(lines)); index++ {
		fmt.Fprintf(&text, "%d\t%.300s\n", index+1, lines[index])
	}
	return text.String()
}

// computeSimilarity returns the fraction of the longer string that the common prefix and suffix cover.
func computeSimilarity(a, b string) float32 {
	shorterLength := min(len(a), len(b))
	prefixLength, suffixLength := 0, 0
	for prefixLength < shorterLength && a[prefixLength] == b[prefixLength] {
		prefixLength++
	}
	for prefixLength+suffixLength < shorterLength && a[len(a)-1-suffixLength] == b[len(b)-1-suffixLength] {
		suffixLength++
	}
	return float32(prefixLength+suffixLength) / float32(max(len(a), len(b), 1))
}
