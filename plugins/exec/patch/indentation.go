package patch

import (
	"slices"
	"strings"
	"unicode"
)

// getIndentation returns the leading whitespace of line, and false if line is blank.
func getIndentation(line string) (string, bool) {
	rest := strings.TrimLeftFunc(line, unicode.IsSpace)
	return line[:len(line)-len(rest)], rest != ""
}

// reindent gives the added lines the file's indentation. matched are the file's lines for h.expected().
// Where hunk and file differ, it returns false unless those lines determine the indentation of every added line.
func (h *hunk) reindent(matched []string) bool {
	expected := h.getExpectedLines()
	if slices.Equal(expected, matched) {
		return true
	}
	toFile, toHunk := map[string]string{}, map[string]string{}
	differs, consistent := false, true
	for index, line := range expected {
		inHunk, hasText := getIndentation(line)
		if !hasText {
			continue
		}
		inFile, _ := getIndentation(matched[index])
		differs = differs || inHunk != inFile
		previousInFile, hasFile := toFile[inHunk]
		previousInHunk, hasHunk := toHunk[inFile]
		// A line without indentation may have been trimmed, so it shows no level.
		if hasFile && previousInFile != inFile || hasHunk && previousInHunk != inHunk || inHunk == "" && inFile != "" {
			consistent = false
		}
		toFile[inHunk], toHunk[inFile] = inFile, inHunk
	}
	for index, line := range h.lines {
		inHunk, hasText := getIndentation(line[1:])
		if !differs || line[0] != '+' || !hasText {
			continue
		}
		inFile, known := toFile[inHunk]
		if !known || !consistent {
			return false
		}
		h.lines[index] = "+" + inFile + line[1+len(inHunk):]
	}
	return true
}

// isAnchorMisindented accepts an anchor without indentation, and one whose first space was read as the separator after @@.
func isAnchorMisindented(anchor, line string) bool {
	inAnchor, _ := getIndentation(anchor)
	inFile, _ := getIndentation(line)
	return inAnchor != "" && inAnchor != inFile && " "+inAnchor != inFile
}
