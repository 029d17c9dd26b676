package tomldoc

import (
	"bytes"
	"slices"

	"github.com/pelletier/go-toml/v2/unstable"
)

// statement is a table header or a key-value pair, with its byte offsets.
type statement struct {
	kind unstable.Kind // Table, ArrayTable or KeyValue
	key  []string

	start, end           int // the range of its complete lines
	valueStart, valueEnd int

	// inlineKeys lists the keys of an inline table in source order.
	inlineKeys []string
}

// scanStatements lists the statements of a text, up to its first syntax error.
func scanStatements(text []byte) []statement {
	var statements []statement
	var parser unstable.Parser
	for parser.Reset(text); parser.NextExpression(); {
		node := parser.Expression()
		s := statement{kind: node.Kind}
		for parts := node.Key(); parts.Next(); {
			part := parts.Node()
			if s.key == nil {
				s.start = bytes.LastIndexByte(text[:part.Raw.Offset], '\n') + 1
			}
			s.key = append(s.key, string(part.Data))
			s.valueEnd = int(part.Raw.Offset + part.Raw.Length)
		}
		s.valueStart = s.start
		if node.Kind == unstable.KeyValue {
			s.valueStart = len(text) - len(bytes.TrimLeft(text[s.valueEnd:], " \t="))
			s.valueEnd = int(node.Raw.Offset + node.Raw.Length)
			s.inlineKeys = appendInlineKeys(nil, node.Value())
		}
		s.end = len(text)
		if newlineIndex := bytes.IndexByte(text[s.valueEnd:], '\n'); newlineIndex >= 0 {
			s.end = s.valueEnd + newlineIndex + 1
		}
		statements = append(statements, s)
	}
	return statements
}

func countKeys(text []byte) (count int) {
	for _, s := range scanStatements(text) {
		count += len(s.key) + len(s.inlineKeys)
	}
	return count
}

func appendInlineKeys(keys []string, value *unstable.Node) []string {
	for members := value.Children(); members.Next(); {
		member := members.Node()
		if member.Kind == unstable.KeyValue {
			parts := member.Key()
			for parts.Next() {
				keys = append(keys, string(parts.Node().Data))
			}
			member = member.Value()
		}
		keys = appendInlineKeys(keys, member)
	}
	return keys
}

// Locate returns the position of the statement whose key shares the longest prefix with path.
func Locate(text []byte, path []string) Position {
	var header []string
	bestLength, offset := 0, 0
	for _, s := range scanStatements(text) {
		fullPath := s.key
		if s.kind == unstable.KeyValue {
			fullPath = slices.Concat(header, s.key)
		} else {
			header = s.key
		}
		prefixLength := 0
		for prefixLength < min(len(fullPath), len(path)) && fullPath[prefixLength] == path[prefixLength] {
			prefixLength++
		}
		if prefixLength > bestLength {
			bestLength, offset = prefixLength, s.valueStart
		}
	}
	if bestLength == 0 {
		return Position{}
	}
	before := text[:offset]
	return Position{Line: bytes.Count(before, []byte("\n")) + 1, Column: offset - bytes.LastIndexByte(before, '\n')}
}
