// Package ignore matches paths against gitignore rules, with git's semantics.
package ignore

import (
	"slices"
	"strings"
)

// Rules is a stack of ignore files. It is immutable, and nil is the empty stack.
type Rules struct {
	parent    *Rules
	dirLength int // length of the ignore file's directory path, including the trailing slash
	foldCase  bool
	patterns  []pattern
}

type pattern struct {
	negated, onlyDirs bool
	anchored          bool // matched against the relative path instead of the base name
	glob              glob
}

// Push returns a stack with the rules in text, which take precedence over those of r. They apply below dir, which is
// empty or ends in a slash. foldCase makes them ignore ASCII case.
func (r *Rules) Push(dir, text string, foldCase bool) *Rules {
	pushed := &Rules{parent: r, dirLength: len(dir), foldCase: foldCase}
	for line := range strings.SplitSeq(text, "\n") {
		if p, ok := parsePattern(line, foldCase); ok {
			pushed.patterns = append(pushed.patterns, p)
		}
	}
	if len(pushed.patterns) == 0 {
		return r
	}
	return pushed
}

// Match returns the result of the last rule that matches path, if any. path must begin with every pushed dir. Match
// does not check whether a parent directory is ignored.
func (r *Rules) Match(path string, isDir bool) (ignored, matched bool) {
	name := path[strings.LastIndexByte(path, '/')+1:]
	for ; r != nil; r = r.parent {
		for _, p := range slices.Backward(r.patterns) {
			subject := name
			if p.anchored {
				subject = path[r.dirLength:]
			}
			if (isDir || !p.onlyDirs) && p.glob.match(subject, r.foldCase) {
				return !p.negated, true
			}
		}
	}
	return false, false
}

func parsePattern(line string, foldCase bool) (p pattern, ok bool) {
	if strings.HasPrefix(line, "#") {
		return p, false
	}
	line, p.negated = strings.CutPrefix(trimTrailingSpaces(line), "!")
	line, p.onlyDirs = strings.CutSuffix(line, "/")
	p.anchored = strings.Contains(line, "/")
	p.glob, ok = compileGlob(strings.TrimPrefix(line, "/"), foldCase)
	return p, ok && line != ""
}

// trimTrailingSpaces removes trailing spaces, except one that is escaped with a backslash.
func trimTrailingSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	if backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); backslashes%2 == 1 && trimmed != line {
		return trimmed + " "
	}
	return trimmed
}
