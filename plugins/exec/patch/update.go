package patch

import (
	"fmt"
	"slices"
	"strings"
)

// updater applies the hunks of one file, in order.
type updater struct {
	path     string
	document *document
	search   *searcher
	notes    *strings.Builder // for the model
}

// applyHunks applies hunks to the content of the file at path. It writes a line to notes for a hunk that has several matches.
func applyHunks(path, content string, hunks []hunk, notes *strings.Builder) (string, error) {
	if len(hunks) == 0 {
		return content, nil
	}
	if err := checkEncoding(path, content, hunks); err != nil {
		return "", err
	}
	// A hunk that has a CR inside a line shows that the CR is data in this file.
	d := newDocument(content, !slices.ContainsFunc(hunks, hunk.expectsCR))
	u := &updater{path: path, document: d, search: newSearcher(d.texts), notes: notes}
	var appended []hunk
	for _, h := range hunks {
		anchor, err := u.findAnchors(h.anchors)
		switch {
		case err != nil:
		case len(h.getExpectedLines()) > 0:
			err = u.replaceLines(h, anchor)
		case len(h.anchors) > 0 && !h.atEnd:
			err = u.insertLines(h, anchor)
		case h.lineNumber > 0 && !h.atEnd && len(d.texts) > 0:
			err = newPatchError("Failed to locate a hunk in %s: line numbers are not enough. Add the adjacent lines as context", path)
		default:
			appended = append(appended, h)
		}
		if err != nil {
			return "", err
		}
	}
	d.copyTo(len(d.texts))
	for _, h := range appended {
		d.apply(h, len(d.texts))
	}
	return d.finish(), nil
}

// findAnchors returns the match of the last anchor, with the alternative of any ambiguous one.
// Without anchors, it returns the last line of the previous hunk.
func (u *updater) findAnchors(anchors []string) (match, error) {
	result := match{index: u.document.consumedLines - 1, alternative: -1}
	for position, anchor := range anchors {
		found, err := u.search.find([]string{anchor}, result.index+1, false)
		if err != nil || found.index < 0 {
			return result, newPatchError("Failed to find context '%.200s' in %s.%s\nAfter @@, write one whole line of the file "+
				"that comes after the previous hunk", anchor, u.path, describeClosestLines(u.document.texts, []string{anchor}))
		}
		result.index = found.index
		if found.exact || found.alternative < 0 {
			continue
		}
		// An outer anchor, such as a class, selects the first of several identical lines after it.
		if position == 0 || u.document.texts[found.index] != u.document.texts[found.alternative] {
			result.alternative = found.alternative
		}
	}
	return result, nil
}

func (u *updater) insertLines(h hunk, anchor match) error {
	if anchor.alternative >= 0 {
		return u.newAmbiguityError(anchor)
	}
	if isAnchorMisindented(h.anchors[len(h.anchors)-1], u.document.texts[anchor.index]) {
		return u.newIndentationError(anchor.index, 1)
	}
	u.document.apply(h, anchor.index+1)
	return nil
}

func (u *updater) replaceLines(h hunk, anchor match) error {
	from := u.document.consumedLines
	if len(h.anchors) > 0 {
		from = anchor.index // a model may repeat its anchor as the first line
	}
	if u.matchesAtLineNumber(h, from) {
		u.document.apply(h, h.lineNumber-1)
		return nil
	}
	found, err := h.locate(u.search, from, anchor.alternative >= 0 || h.lineNumber > 0)
	if err != nil {
		return newPatchError("Failed to locate a hunk in %s: %v; use context lines that occur less often", u.path, err)
	}
	expected := h.getExpectedLines()
	if found.index < 0 {
		return newPatchError("Failed to find expected lines in %s:\n%.2000s\n%s\nCopy the lines exactly, and give hunks in file order",
			u.path, strings.Join(expected, "\n"), describeClosestLines(u.document.texts, expected))
	}
	startsAtAnchor := found.index == anchor.index
	if found.alternative >= 0 && (!found.exact || anchor.alternative >= 0 || startsAtAnchor || h.lineNumber > 0) {
		return u.newAmbiguityError(found)
	}
	if !h.reindent(u.document.texts[found.index:][:len(expected)]) {
		return u.newIndentationError(found.index, len(expected))
	}
	if len(h.anchors) == 0 && !h.atEnd {
		u.noteSecondMatch(expected, found.index)
	}
	u.document.apply(h, found.index)
	return nil
}

func (u *updater) matchesAtLineNumber(h hunk, from int) bool {
	index, lines := h.lineNumber-1, u.document.texts
	if index < from || index >= len(lines) {
		return false
	}
	expected := h.getExpectedLines()
	return slices.Equal(lines[index:min(index+len(expected), len(lines))], expected)
}

// noteSecondMatch tells the model if the hunk that is applied at index also matches later in the file.
func (u *updater) noteSecondMatch(expected []string, index int) {
	const maxNoteBytes, maxComparisons = 1000, 10_000
	if u.notes.Len() > maxNoteBytes {
		return
	}
	search := *u.search // with a limit of its own, so that a note cannot make the patch fail
	search.remainingComparisons = maxComparisons
	if second := search.findAtLevel(0, expected, index+1); second >= 0 {
		fmt.Fprintf(u.notes, "A hunk matched %s at line %d and at line %d, and was applied at line %[2]d. Check that you meant that one.\n",
			u.path, index+1, second+1)
	}
}

func (u *updater) newAmbiguityError(found match) error {
	return newPatchError("Failed to locate a hunk in %s: it is ambiguous between line %d (%.200q) and line %d (%.200q). "+
		"Copy the lines exactly, with their tabs and spaces, and add context lines that identify one location",
		u.path, found.index+1, u.document.texts[found.index], found.alternative+1, u.document.texts[found.alternative])
}

func (u *updater) newIndentationError(index, lineCount int) error {
	return newPatchError("Failed to apply a hunk to %s: its indentation differs from the file's. "+
		"Send it again with the file's tabs and spaces, in the added lines too. From line %d the file has:\n%.10000s",
		u.path, index+1, strings.Join(u.document.texts[index:][:lineCount], "\n"))
}

// getExpectedLines returns the context and removed lines, which the file must contain.
func (h hunk) getExpectedLines() []string {
	var expected []string
	for _, line := range h.lines {
		if line[0] != '+' {
			expected = append(expected, strings.TrimPrefix(line[1:], byteOrderMark))
		}
	}
	return expected
}

func (h hunk) expectsCR() bool {
	return slices.ContainsFunc(h.lines, func(line string) bool { return line[0] != '+' && strings.Contains(line, "\r") })
}

// locate searches for the hunk from a line index on. It removes a last empty line that the file does not have.
func (h *hunk) locate(search *searcher, from int, checkUnique bool) (match, error) {
	find := func(expected []string, atEnd bool) (match, error) {
		if atEnd {
			return search.find(expected, max(from, len(search.lines)-len(expected)), checkUnique)
		}
		return search.find(expected, from, checkUnique)
	}
	expected := h.getExpectedLines()
	found, err := find(expected, h.atEnd)
	last := len(expected) - 1
	if found.index >= 0 || err != nil || last == 0 || expected[last] != "" {
		return found, err
	}
	// A model may mistake the file's final newline for an empty line. Elsewhere, only trailing context can be dropped.
	checkUnique = true
	found, err = find(expected[:last], h.atEnd || h.lines[len(h.lines)-1] != " ")
	found.exact = false
	if found.index >= 0 {
		index := len(h.lines) - 1
		for h.lines[index][0] == '+' {
			index--
		}
		h.lines = slices.Delete(h.lines, index, index+1)
	}
	return found, err
}
