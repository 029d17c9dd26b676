// Package patch parses the agent's patch format, and plans and applies the resulting file edits.
package patch

import (
	"regexp"
	"strconv"
	"strings"
	"sync"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// maxPatchBytes is far above what a model writes in one response.
const maxPatchBytes = 64 << 20

const (
	beginMarker  = "*** Begin Patch"
	endMarker    = "*** End Patch"
	addMarker    = "*** Add File:"
	deleteMarker = "*** Delete File:"
	updateMarker = "*** Update File:"
	moveMarker   = "*** Move to:"
	eofMarker    = "*** End of File"

	byteOrderMark = "\ufeff"
)

// operation is the section of a patch for one file.
type operation struct {
	marker string // addMarker, deleteMarker or updateMarker
	path   string
	moveTo string
	added  []string
	hunks  []hunk
}

type hunk struct {
	anchors []string
	lines   []string // each begins with ' ', '-' or '+'
	atEnd   bool

	// lineNumber is the old start line of a unified diff's header, or 0. It only selects among several matches.
	lineNumber int
}

type parser struct {
	lines []string
	next  int
}

func parsePatch(text string) ([]operation, error) {
	if len(text) > maxPatchBytes {
		return nil, newPatchError("invalid patch: its size is %d bytes; the limit is %d bytes", len(text), maxPatchBytes)
	}
	text = strings.TrimSpace(strings.TrimPrefix(text, byteOrderMark))
	lines := strings.Split(strings.ReplaceAll(text, "\r\n", "\n"), "\n")
	if len(lines) > 3 && strings.HasPrefix(lines[0], "<<") && strings.Trim(lines[0], `<'" `) == lines[len(lines)-1] {
		lines = lines[1 : len(lines)-1] // some models wrap the patch in a here-document
	}
	if strings.TrimSpace(lines[0]) != beginMarker {
		return nil, newPatchError("invalid patch: the first line must be '%s'", beginMarker)
	}
	if strings.TrimSpace(lines[len(lines)-1]) != endMarker {
		return nil, newPatchError("invalid patch: the last line must be '%s'", endMarker)
	}
	p := &parser{lines: lines[:len(lines)-1], next: 1}
	var operations []operation
	for p.skipBlankLines(); p.hasMore(); p.skipBlankLines() {
		op, err := p.parseOperation()
		if err != nil {
			return nil, err
		}
		operations = append(operations, op)
	}
	if len(operations) == 0 {
		return nil, newPatchError("invalid patch: it names no file")
	}
	return operations, nil
}

func (p *parser) hasMore() bool { return p.next < len(p.lines) }

func (p *parser) skipBlankLines() {
	for p.hasMore() && strings.TrimSpace(p.lines[p.next]) == "" {
		p.next++
	}
}

// parseHeader consumes the next line if it consists of marker and a path, and returns the path.
func (p *parser) parseHeader(marker string) (string, bool) {
	if !p.hasMore() {
		return "", false
	}
	path, ok := strings.CutPrefix(strings.TrimSpace(p.lines[p.next]), marker)
	path = strings.TrimSpace(path)
	if !ok || path == "" {
		return "", false
	}
	p.next++
	return path, true
}

func (p *parser) parseOperation() (operation, error) {
	if path, ok := p.parseHeader(deleteMarker); ok {
		return operation{marker: deleteMarker, path: path}, nil
	}
	if path, ok := p.parseHeader(addMarker); ok {
		op := operation{marker: addMarker, path: path}
		for ; p.hasMore() && strings.HasPrefix(p.lines[p.next], "+"); p.next++ {
			op.added = append(op.added, p.lines[p.next][1:])
		}
		p.skipBlankLines()
		if p.hasMore() && !strings.HasPrefix(strings.TrimSpace(p.lines[p.next]), "*** ") {
			return op, p.newLineError("each line of a new file must begin with '+', an empty one too")
		}
		return op, nil
	}
	if path, ok := p.parseHeader(updateMarker); ok {
		op := operation{marker: updateMarker, path: path}
		op.moveTo, _ = p.parseHeader(moveMarker)
		return op, p.parseHunks(&op)
	}
	return operation{}, p.newLineError("expected '" + addMarker + " PATH', '" + deleteMarker + " PATH' or '" + updateMarker + " PATH'")
}

func (p *parser) parseHunks(op *operation) error {
	header := p.next
	for p.hasMore() {
		h, err := p.parseHunk()
		if err != nil {
			return err
		}
		if len(h.lines) == 0 {
			break
		}
		op.hunks = append(op.hunks, h)
	}
	if len(op.hunks) == 0 && op.moveTo == "" {
		return newPatchError("invalid hunk at line %d, the update of %s changes nothing", header, op.path)
	}
	return nil
}

// parseHunk returns a hunk without lines at the end of the file's section.
func (p *parser) parseHunk() (h hunk, err error) {
	for p.hasMore() && p.lines[p.next] == "" {
		p.next++
	}
	hasHeader := false
	for ; p.hasMore() && strings.HasPrefix(p.lines[p.next], "@@"); p.next++ {
		hasHeader = true
		h.addHeader(strings.TrimPrefix(p.lines[p.next][2:], " "))
	}
	lineCount := 0 // excludes trailing empty lines, which only separate hunks
	for ; p.hasMore() && !strings.HasPrefix(p.lines[p.next], "@@") && !strings.HasPrefix(p.lines[p.next], "*** "); p.next++ {
		switch line := p.lines[p.next]; {
		case line == "":
			h.lines = append(h.lines, " ")
		case strings.IndexByte(" -+", line[0]) >= 0:
			h.lines = append(h.lines, line)
			lineCount = len(h.lines)
		default:
			return h, p.newLineError("each line of a hunk must begin with ' ', '-' or '+'")
		}
	}
	h.lines = h.lines[:lineCount]
	if hasHeader && lineCount == 0 {
		return h, newPatchError("invalid hunk at line %d, it has no lines", p.next)
	}
	if lineCount > 0 && p.hasMore() && strings.TrimSpace(p.lines[p.next]) == eofMarker {
		h.atEnd = true
		p.next++
	}
	return h, nil
}

// getRangePattern matches the line ranges of a unified diff's hunk header.
var getRangePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^-(\d{1,9})(?:,\d+)? \+\d+(?:,\d+)?(?: @@|\s*$)`) })

// addHeader records the text after @@. It ignores the function name after line ranges, which diff tools truncate.
func (h *hunk) addHeader(text string) {
	if groups := getRangePattern().FindStringSubmatch(text); groups != nil {
		lineNumber, _ := strconv.Atoi(groups[1]) // the pattern allows only digits
		h.lineNumber = max(lineNumber, 1)
	} else if strings.TrimSpace(text) != "" {
		h.anchors = append(h.anchors, text)
	}
}

func (p *parser) newLineError(rule string) error {
	return newPatchError("invalid hunk at line %d, '%.200s': %s", p.next+1, p.lines[p.next], rule)
}

func newPatchError(format string, args ...any) error {
	return protocol.InvalidRequest(services.KindBadPatch, format, args...)
}
