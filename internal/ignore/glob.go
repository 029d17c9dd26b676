package ignore

import "strings"

// glob is a pattern in git's dialect, which no glob library implements: it matches bytes, and has POSIX classes but no
// braces. It has one segment for each path component.
type glob []segment

type segment struct {
	isDoubleStar bool // "**": matches any number of components
	tokens       []token
}

type token struct {
	isStar  bool
	literal byte
	set     *byteSet // if not nil, replaces literal
}

type byteSet [256]bool

// compileGlob returns false for a pattern that git never matches: an unclosed bracket, a trailing backslash or an
// unknown class.
func compileGlob(text string, foldCase bool) (g glob, ok bool) {
	var tokens []token
	for i := 0; i < len(text); i++ {
		next := token{literal: text[i]}
		switch text[i] {
		case '*':
			next.isStar = true
		case '?':
			next.set = new(byteSet).invert()
		case '[':
			var length int
			next.set, length = compileSet(text[i+1:], foldCase)
			if next.set == nil {
				return nil, false
			}
			i += length
		case '\\':
			i++
			if i == len(text) {
				return nil, false
			}
			next.literal = text[i]
		}
		if next.literal == '/' {
			g, tokens = append(g, newSegment(tokens)), nil
			continue
		}
		next.literal = foldByte(next.literal, foldCase)
		tokens = append(tokens, next)
	}
	last := newSegment(tokens)
	if last.isDoubleStar { // "a/**" matches everything inside a, but not a itself
		g = append(g, segment{tokens: []token{{isStar: true}}})
	}
	return append(g, last), true
}

func newSegment(tokens []token) segment {
	isDoubleStar := len(tokens) > 1
	for _, t := range tokens {
		isDoubleStar = isDoubleStar && t.isStar
	}
	return segment{isDoubleStar, tokens}
}

// compileSet parses the text after "[". It returns the set and the length up to and including "]", or nil if it is
// malformed.
func compileSet(text string, foldCase bool) (*byteSet, int) {
	set, firstMemberIndex := new(byteSet), 0
	if strings.HasPrefix(text, "!") || strings.HasPrefix(text, "^") {
		firstMemberIndex = 1
	}
	for i := firstMemberIndex; i < len(text); {
		if text[i] == ']' && i > firstMemberIndex {
			if firstMemberIndex == 1 {
				set.invert()
			}
			return set, i + 1
		}
		ranges, length := parseSetMember(text[i:])
		if length == 0 {
			break
		}
		for ; ranges != ""; ranges = ranges[2:] {
			for c := int(ranges[0]); c <= int(ranges[1]); c++ {
				set[foldByte(byte(c), foldCase)] = true
			}
		}
		i += length
	}
	return nil, 0
}

// parseSetMember parses a class, a range or a byte. ranges has the first and last byte of each range. length is 0 if
// the member is malformed.
func parseSetMember(text string) (ranges string, length int) {
	inner, _, closed := strings.Cut(text, "]")
	if closed && len(inner) > 2 && strings.HasPrefix(inner, "[:") && strings.HasSuffix(inner, ":") {
		ranges = getClassRanges(inner[2 : len(inner)-1])
		if ranges == "" {
			return "", 0
		}
		return ranges, len(inner) + 1
	}
	low, length := unescapeByte(text)
	if rest := text[length:]; len(rest) > 1 && rest[0] == '-' && rest[1] != ']' {
		high, highLength := unescapeByte(rest[1:])
		return low + low + low + high, length + 1 + highLength // as in git, a reversed range matches only its first byte
	}
	return low + low, length
}

func unescapeByte(text string) (char string, length int) {
	if text[0] == '\\' && len(text) > 1 {
		return text[1:2], 2
	}
	return text[:1], 1
}

func getClassRanges(name string) string {
	return map[string]string{
		"alnum": "09AZaz", "alpha": "AZaz", "blank": "  \t\t", "cntrl": "\x00\x1f\x7f\x7f", "digit": "09", "graph": "!~",
		"lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "  \t\n\r\r", "upper": "AZ", "xdigit": "09AFaf",
	}[name]
}

func (s *byteSet) invert() *byteSet {
	for i := range s {
		s[i] = !s[i]
	}
	return s
}

func foldByte(c byte, foldCase bool) byte {
	if foldCase && 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

// match reports whether path matches g. It backtracks only to the latest "**", so no pattern takes exponential time.
func (g glob) match(path string, foldCase bool) bool {
	next, backtrackIndex, backtrackInput := 0, -1, ""
	for path != "" {
		component, rest, _ := strings.Cut(path, "/")
		switch {
		case next < len(g) && g[next].isDoubleStar:
			next++
			backtrackIndex, backtrackInput = next, path
		case next < len(g) && g[next].match(component, foldCase):
			next, path = next+1, rest
		case backtrackIndex >= 0:
			_, backtrackInput, _ = strings.Cut(backtrackInput, "/")
			next, path = backtrackIndex, backtrackInput
		default:
			return false
		}
	}
	for next < len(g) && g[next].isDoubleStar {
		next++
	}
	return next == len(g)
}

func (s segment) match(name string, foldCase bool) bool {
	tokens := s.tokens
	next, backtrackIndex, backtrackInput := 0, -1, 0
	for offset := 0; offset < len(name); {
		switch {
		case next < len(tokens) && tokens[next].isStar:
			next++
			backtrackIndex, backtrackInput = next, offset
		case next < len(tokens) && tokens[next].matchesByte(foldByte(name[offset], foldCase)):
			next, offset = next+1, offset+1
		case backtrackIndex >= 0:
			backtrackInput++
			next, offset = backtrackIndex, backtrackInput
		default:
			return false
		}
	}
	for next < len(tokens) && tokens[next].isStar {
		next++
	}
	return next == len(tokens)
}

func (t token) matchesByte(c byte) bool {
	if t.set != nil {
		return t.set[c]
	}
	return t.literal == c
}
