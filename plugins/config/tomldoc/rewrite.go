package tomldoc

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// Rewrite edits text, which has LF line endings, so that it decodes to desired. Bytes that are not part of a changed value are
// preserved.
func Rewrite(text []byte, desired Table) ([]byte, error) {
	current, _, err := Parse(text)
	if err != nil {
		return nil, err
	}
	if Equal(current, desired) {
		return text, nil
	}
	if len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
		text = append(slices.Clip(text), '\n')
	}
	r := rewriter{text: text}
	root := &node{current: current, desired: desired}
	r.updateStatements(root, scanStatements(text))
	r.insertMissing(root)

	result := r.applySplices()
	actual, _, err := Parse(result)
	if err != nil {
		return nil, fmt.Errorf("the edited file could not be read: %w", err)
	}
	if !Equal(actual, desired) {
		return nil, errors.New("the edit cannot be expressed in this file's layout")
	}
	return result, nil
}

// node is one key of the document, with its current and desired values.
type node struct {
	path             []string
	current, desired any
	parent           *node
	children         map[string]*node

	// For an array of tables: the latest element, the counts of visited and retained elements, and the retained elements.
	element                     *node
	visitedCount, retainedCount int
	elements                    []*node

	isWritten       bool     // a retained key-value statement defines the whole value
	lastSection     *section // the last retained section that refers to the node
	keySection      *section // the section that holds the node's direct keys; nil if there is none
	keyInsertOffset int      // the byte offset at which a new direct key is inserted
}

// section is a header and the statements under it.
type section struct {
	table *node
	end   int
}

func (n *node) getChild(key string) *node {
	if n.element != nil {
		n = n.element
	}
	if n.children[key] == nil {
		current, _ := n.current.(Table)
		desired, _ := n.desired.(Table)
		if n.children == nil {
			n.children = map[string]*node{}
		}
		n.children[key] = &node{path: append(slices.Clip(n.path), key), current: current[key], desired: desired[key], parent: n}
	}
	return n.children[key]
}

func (n *node) descend(path []string) *node {
	for _, key := range path {
		n = n.getChild(key)
	}
	return n
}

// matchNextElement pairs the next [[header]] with a desired element. When the array shrinks, the elements that differ are
// removed, so that the others retain their comments.
func (n *node) matchNextElement() *node {
	current, desired := getTableList(n.current), getTableList(n.desired)
	n.element = &node{path: n.path, current: current[n.visitedCount], parent: n}
	hasSurplus := len(current)-n.visitedCount > len(desired)-n.retainedCount
	if n.retainedCount < len(desired) && (!hasSurplus || Equal(current[n.visitedCount], desired[n.retainedCount])) {
		n.element.desired = desired[n.retainedCount]
		n.elements = append(n.elements, n.element)
		n.retainedCount++
	}
	n.visitedCount++
	return n.element
}

// splice replaces the byte range [start, end) with text. At equal offsets, rank orders keys before headers; a key after a new
// header would belong to that header's table.
type splice struct {
	start, end int
	text       string
	rank       int
}

const (
	rankKey = iota
	rankHeader
	rankChange
)

type rewriter struct {
	text    []byte
	splices []splice
}

func (r *rewriter) insert(offset int, text string, rank int) {
	if text != "" {
		r.splices = append(r.splices, splice{offset, offset, text, rank})
	}
}

func (r *rewriter) replace(start, end int, text string) {
	r.splices = append(r.splices, splice{start, end, text, rankChange})
}

// updateStatements changes or removes the existing statements, and records where new ones can be inserted.
func (r *rewriter) updateStatements(root *node, statements []statement) {
	currentSection := &section{table: root, end: len(r.text)}
	if len(statements) > 0 {
		currentSection.end = r.findCommentStart(statements[0].start)
	}
	root.keySection, root.keyInsertOffset = currentSection, currentSection.end
	for _, s := range statements {
		var n *node
		if s.kind == unstable.KeyValue {
			currentSection.end = s.end
			n = currentSection.table.descend(s.key)
			r.updateValue(n, s, currentSection)
		} else {
			n = root.descend(s.key)
			if s.kind == unstable.ArrayTable {
				n = n.matchNextElement()
			}
			currentSection = &section{table: n, end: s.end}
			r.updateHeader(n, s, currentSection)
		}
		for isRetained := n.isWritten || n.keySection != nil; isRetained && n != nil; n = n.parent {
			n.lastSection = currentSection
		}
	}
	root.lastSection = &section{end: len(r.text)}
}

func (r *rewriter) updateHeader(n *node, s statement, enclosing *section) {
	if isTable(n.desired) {
		n.keySection, n.keyInsertOffset = enclosing, s.end
		return
	}
	if bytes.HasSuffix(r.text[:s.start], []byte("\n\n")) {
		s.start--
	}
	r.replace(s.start, s.end, "")
}

func (r *rewriter) updateValue(n *node, s statement, enclosing *section) {
	if n.desired == nil {
		r.replace(s.start, s.end, "")
		return
	}
	n.isWritten = true
	for table := n.parent; table != enclosing.table.parent; table = table.parent {
		table.keySection, table.keyInsertOffset = enclosing, s.end
	}
	if !Equal(n.current, n.desired) {
		rank := map[string]int{}
		for i, key := range slices.Backward(s.inlineKeys) {
			rank[key] = len(s.inlineKeys) - i
		}
		r.replace(s.valueStart, s.valueEnd, formatInline(n.desired, rank))
	}
}

// findCommentStart returns the offset of the comment block directly above the line that starts at offset, or offset if there
// is none.
func (r *rewriter) findCommentStart(offset int) int {
	for offset > 0 {
		start := bytes.LastIndexByte(r.text[:offset-1], '\n') + 1
		if !bytes.HasPrefix(bytes.TrimSpace(r.text[start:offset]), []byte("#")) {
			break
		}
		offset = start
	}
	return offset
}

// insertMissing inserts the desired keys and tables of n that the text lacks. Children are processed first, so that an
// element's new tables precede the array's new elements.
func (r *rewriter) insertMissing(n *node) {
	var keys, sections strings.Builder
	for _, element := range n.elements {
		r.insertMissing(element)
	}
	writeSections(&sections, n.path, getTableList(n.desired)[n.retainedCount:])

	table, _ := n.desired.(Table)
	for _, key := range Keys(table) {
		child := n.getChild(key)
		switch {
		case child.isWritten:
		case child.lastSection != nil:
			r.insertMissing(child)
		case needsHeader(child.desired):
			writeSections(&sections, child.path, child.desired)
		case n.keySection == nil:
			keys.WriteString(formatAssignment([]string{key}, child.desired))
		default:
			keys.WriteString(formatAssignment(child.path[len(n.keySection.table.path):], child.desired))
		}
	}
	if n.keySection != nil {
		r.insert(n.keyInsertOffset, keys.String(), rankKey)
	} else if keys.Len() > 0 {
		r.insert(n.lastSection.end, "\n["+JoinPath(n.path...)+"]\n"+keys.String(), rankHeader)
	}
	r.insert(n.lastSection.end, sections.String(), rankHeader)
}

func (r *rewriter) applySplices() []byte {
	slices.SortStableFunc(r.splices, func(a, b splice) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.rank, b.rank)) })
	var result []byte
	copiedOffset := 0
	for _, s := range r.splices {
		result = append(result, r.text[copiedOffset:max(copiedOffset, s.start)]...)
		if len(result) == 0 {
			s.text = strings.TrimPrefix(s.text, "\n")
		}
		result, copiedOffset = append(result, s.text...), max(copiedOffset, s.end)
	}
	return append(result, r.text[copiedOffset:]...)
}
