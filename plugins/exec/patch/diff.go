package patch

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sergi/go-diff/diffmatchpatch"
)

// lineChange replaces the old lines [oldFrom, oldTo) with the new lines [newFrom, newTo).
type lineChange struct{ oldFrom, oldTo, newFrom, newTo int }

// formatUnifiedHunks returns a unified diff without file headers.
func formatUnifiedHunks(before, after string, contextLines int) string {
	old, updated := splitLines(before), splitLines(after)
	var out strings.Builder
	write := func(prefix byte, lines []string) {
		for _, line := range lines {
			out.WriteByte(prefix)
			out.WriteString(line)
			if !strings.HasSuffix(line, "\n") {
				out.WriteString("\n\\ No newline at end of file\n")
			}
		}
	}
	for changes := diffLines(old, updated); len(changes) > 0; {
		n := 1
		for n < len(changes) && changes[n].oldFrom-changes[n-1].oldTo <= 2*contextLines {
			n++
		}
		first, last := changes[0], changes[n-1]
		leadingCount, trailingCount := min(contextLines, first.oldFrom), min(contextLines, len(old)-last.oldTo)
		fmt.Fprintf(&out, "@@ -%s +%s @@\n", formatRange(first.oldFrom-leadingCount, last.oldTo+trailingCount),
			formatRange(first.newFrom-leadingCount, last.newTo+trailingCount))
		index := first.oldFrom - leadingCount
		for _, c := range changes[:n] {
			write(' ', old[index:c.oldFrom])
			write('-', old[c.oldFrom:c.oldTo])
			write('+', updated[c.newFrom:c.newTo])
			index = c.oldTo
		}
		write(' ', old[index:index+trailingCount])
		changes = changes[n:]
	}
	return out.String()
}

func splitLines(text string) []string {
	return slices.AppendSeq(make([]string, 0, strings.Count(text, "\n")+1), strings.Lines(text))
}

func formatRange(from, to int) string {
	switch to - from {
	case 0:
		return fmt.Sprintf("%d,0", from)
	case 1:
		return fmt.Sprint(to)
	}
	return fmt.Sprintf("%d,%d", from+1, to-from)
}

// diffLines passes only the lines that occur on both sides to the diff library. The others are certainly changes, and would
// add to its quadratic cost. After one second, the library returns a correct diff that may not be minimal.
func diffLines(old, updated []string) []lineChange {
	head, tail := 0, 0
	for head < min(len(old), len(updated)) && old[head] == updated[head] {
		head++
	}
	for head+tail < min(len(old), len(updated)) && old[len(old)-1-tail] == updated[len(updated)-1-tail] {
		tail++
	}
	old, updated = old[head:len(old)-tail], updated[head:len(updated)-tail]
	symbols := assignSharedSymbols(old, updated)
	oldText, oldLines := encodeLines(old, symbols)
	newText, newLines := encodeLines(updated, symbols)

	var changes []lineChange
	var oldIndex, newIndex int
	addCommonLine := func(oldLine, newLine int) {
		if oldLine > oldIndex || newLine > newIndex {
			changes = append(changes, lineChange{head + oldIndex, head + oldLine, head + newIndex, head + newLine})
		}
		oldIndex, newIndex = oldLine+1, newLine+1
	}
	for _, part := range diffmatchpatch.New().DiffMainRunes(oldText, newText, false) {
		n := utf8.RuneCountInString(part.Text)
		if part.Type == diffmatchpatch.DiffEqual {
			for i := range n {
				addCommonLine(oldLines[i], newLines[i])
			}
		}
		if part.Type != diffmatchpatch.DiffInsert {
			oldLines = oldLines[n:]
		}
		if part.Type != diffmatchpatch.DiffDelete {
			newLines = newLines[n:]
		}
	}
	addCommonLine(len(old), len(updated))
	return changes
}

// assignSharedSymbols maps each line that occurs on both sides to a distinct rune, until the runes are exhausted.
func assignSharedSymbols(old, updated []string) map[string]rune {
	symbols := make(map[string]rune, len(old))
	for _, line := range old {
		symbols[line] = 0
	}
	next := rune(1)
	for _, line := range updated {
		if symbol, shared := symbols[line]; shared && symbol == 0 && next <= utf8.MaxRune {
			symbols[line] = next
			next++
			if next == 0xD800 { // surrogates are not valid runes
				next = 0xE000
			}
		}
	}
	return symbols
}

func encodeLines(lines []string, symbols map[string]rune) (text []rune, lineIndexes []int) {
	for i, line := range lines {
		if symbol := symbols[line]; symbol != 0 {
			text, lineIndexes = append(text, symbol), append(lineIndexes, i)
		}
	}
	return text, lineIndexes
}
