package patch

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// generatedEdit is a file, a hunk for it, and the bytes that the hunk's author means.
type generatedEdit struct {
	content, hunk, expected string

	// mustApply is set if the hunk is an exact copy that identifies its location, and mustFail if no result is right.
	mustApply, mustFail bool
}

func pick[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

func generateLine(random *rand.Rand, indentation string, words ...string) string {
	return strings.Repeat(indentation, random.IntN(3)) + pick(random, words...)
}

func prefixLines(prefix string, lines []string) (text string) {
	for _, line := range lines {
		text += prefix + line + "\n"
	}
	return text
}

func countOccurrences(lines, run []string) (count int) {
	for index := range len(lines) - len(run) + 1 {
		if slices.Equal(lines[index:index+len(run)], run) {
			count++
		}
	}
	return count
}

// generateEdit returns false if the hunk's text also describes an edit other than the intended one.
func generateEdit(random *rand.Rand) (generatedEdit, bool) {
	indentation, newline := pick(random, "\t", "  "), pick(random, "\n", "\r\n", "\r")
	header := pick(random, "", "", "// 設定", "// \x90\xdd\x92\xe8", "caf\xe9")
	isUTF8 := header == "" || header == "// 設定"
	lines := make([]string, 2+random.IntN(10))
	for index := range lines {
		lines[index] = generateLine(random, indentation, "close()", "}", fmt.Sprint("line ", index))
	}
	start := random.IntN(len(lines) + 1)
	end := min(len(lines), start+random.IntN(3))
	first, last := max(0, start-random.IntN(3)), min(len(lines), end+random.IntN(3))
	added := make([]string, 1+random.IntN(2))
	for index := range added {
		added[index] = generateLine(random, indentation, "new()", "close()", "合計")
	}
	if start < end && end-start < len(lines) && random.IntN(4) == 0 {
		added = nil
	}
	hunk, located := "@@\n", lines[first:last]
	if first == last && start > 0 { // an insertion with only an anchor
		hunk, located = "@@ "+lines[start-1]+"\n", lines[start-1:start]
	}
	hunk += prefixLines(" ", lines[first:start]) + prefixLines("-", lines[start:end]) +
		prefixLines("+", added) + prefixLines(" ", lines[end:last])
	edit := generatedEdit{hunk: hunk, mustFail: !isUTF8 && strings.Contains(hunk, "合計")}
	isUnique := len(located) > 0 && countOccurrences(lines, located) == 1
	isExact := true
	if indentation == "\t" && random.IntN(2) == 0 { // the model writes spaces for tabs
		edit.hunk = strings.ReplaceAll(hunk, "\t", "    ")
		isExact = edit.hunk == hunk
	}
	hasIndentedContext := strings.Contains(strings.Join(located, ""), "\t")
	edit.mustApply = isExact && !edit.mustFail
	edit.mustFail = edit.mustFail || !isUnique

	prefix := ""
	if isUTF8 {
		prefix = pick(random, "", byteOrderMark)
	}
	if header != "" {
		prefix += header + newline
	}
	lastEnd := pick(random, newline, "")
	edit.content = prefix + strings.Join(lines, newline) + lastEnd
	if added == nil && end == len(lines) { // the line before a removed last line keeps its ending
		lastEnd = newline
	}
	edit.expected = prefix + strings.Join(slices.Concat(lines[:start], added, lines[end:]), newline) + lastEnd
	return edit, isExact && isUnique || !isExact && hasIndentedContext
}

func TestUpdate_GeneratedEditsAreExactOrRejected(t *testing.T) {
	random := rand.New(rand.NewPCG(14, 1))
	outcomes := map[string]int{}
	for range 20_000 {
		edit, valid := generateEdit(random)
		if !valid {
			continue
		}
		operations, err := parsePatch("*** Begin Patch\n*** Update File: f\n" + edit.hunk + "*** End Patch")
		if err != nil {
			t.Fatalf("%+v: %v", edit, err)
		}
		actual, err := applyHunks("f", edit.content, operations[0].hunks, &strings.Builder{})
		if err != nil && edit.mustApply || err == nil && (edit.mustFail || actual != edit.expected) {
			t.Fatalf("%#v\nresult: %q\nerror: %v", edit, actual, err)
		}
		outcomes[fmt.Sprintf("exact=%t applied=%t", edit.mustApply, err == nil)]++
	}
	for _, outcome := range []string{"exact=true applied=true", "exact=false applied=true", "exact=false applied=false"} {
		if outcomes[outcome] < 300 {
			t.Errorf("too few edits with %s: %v", outcome, outcomes)
		}
	}
}
