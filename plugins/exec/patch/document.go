package patch

import (
	"cmp"
	"strings"
)

// document is a file that is being rewritten. Unchanged lines are copied byte for byte.
type document struct {
	texts, ends   []string // the end of an unterminated last line is ""
	newline       string   // the file's most frequent line ending, for inserted lines
	consumedLines int      // the number of input lines that have been copied or removed
	out           strings.Builder

	// pendingEnd terminates the last line in out. It is written later, since the last line of the file may have none.
	pendingEnd  string
	omitLastEnd bool
}

// newDocument splits content at LF, at CRLF and, with splitAtCR, at a lone CR.
func newDocument(content string, splitAtCR bool) *document {
	d := &document{newline: "\n"}
	d.out.Grow(len(content))
	if rest, marked := strings.CutPrefix(content, byteOrderMark); marked {
		content = rest
		d.out.WriteString(byteOrderMark)
	}
	lineCount, crlfCount := strings.Count(content, "\n"), strings.Count(content, "\r\n")
	d.texts, d.ends = make([]string, 0, lineCount+1), make([]string, 0, lineCount+1)
	crCount := 0
	for line := range strings.Lines(content) {
		text, terminated := strings.CutSuffix(line, "\n")
		if terminated {
			text = strings.TrimSuffix(text, "\r")
		}
		end := line[len(text):]
		for splitAtCR && strings.Contains(text, "\r") {
			var first string
			first, text, _ = strings.Cut(text, "\r")
			d.texts, d.ends = append(d.texts, first), append(d.ends, "\r")
			crCount++
		}
		if text != "" || terminated {
			d.texts, d.ends = append(d.texts, text), append(d.ends, end)
		}
	}
	switch lfCount := lineCount - crlfCount; {
	case crCount > max(lfCount, crlfCount):
		d.newline = "\r"
	case crlfCount > lfCount:
		d.newline = "\r\n"
	}
	return d
}

func (d *document) writeLine(text, end string) {
	d.out.WriteString(d.pendingEnd)
	d.out.WriteString(text)
	d.pendingEnd = cmp.Or(end, d.newline)
}

func (d *document) copyTo(line int) {
	for ; d.consumedLines < line; d.consumedLines++ {
		d.writeLine(d.texts[d.consumedLines], d.ends[d.consumedLines])
		d.omitLastEnd = d.ends[d.consumedLines] == ""
	}
}

// apply rewrites the lines from index on. A replacement gets the line ending of the line that it replaces.
func (d *document) apply(h hunk, index int) {
	d.copyTo(index)
	end := d.newline
	for _, line := range h.lines {
		switch line[0] {
		case ' ':
			d.copyTo(d.consumedLines + 1)
			end = d.newline
		case '-':
			end = d.ends[d.consumedLines]
			d.consumedLines++
		case '+':
			d.writeLine(d.trimDuplicateMark(line[1:]), end)
			d.omitLastEnd = len(d.ends) > 0 && d.ends[len(d.ends)-1] == ""
		}
	}
}

// trimDuplicateMark removes a byte order mark that the model copied into the first line, if the output already has one.
func (d *document) trimDuplicateMark(text string) string {
	if d.pendingEnd == "" && d.out.Len() > 0 {
		return strings.TrimPrefix(text, byteOrderMark)
	}
	return text
}

func (d *document) finish() string {
	if !d.omitLastEnd {
		d.out.WriteString(d.pendingEnd)
	}
	return d.out.String()
}
