package rules

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// word is an argument after quote removal. It has an unknownSegment for each part that is
// known only at run time: a variable, a substitution or a glob.
type word string

// unknownSegment is NUL, which no real argument can contain.
const unknownSegment = "\x00"

func (w word) isKnown() bool { return !strings.Contains(string(w), unknownSegment) }

// baseName returns the word without its directory.
func (w word) baseName() word { return w[strings.LastIndexByte(string(w), '/')+1:] }

// mayEqual reports whether the word could expand to text.
func (w word) mayEqual(text string) bool {
	first, last := strings.Index(string(w), unknownSegment), strings.LastIndex(string(w), unknownSegment)
	if first < 0 {
		return string(w) == text
	}
	return strings.HasPrefix(text, string(w[:first])) && strings.HasSuffix(text, string(w[last+1:]))
}

func (w word) isOption() bool { return len(w) > 1 && w[0] == '-' }

// hasFlag reports whether the word is a group of short options that includes one of flags.
func (w word) hasFlag(flags string) bool {
	return w.isOption() && w[1] != '-' && strings.ContainsAny(string(w), flags)
}

// toScript returns the word as the source of a nested script, with a variable for each unknown segment.
func (w word) toScript() string { return strings.ReplaceAll(string(w), unknownSegment, "${_}") }

func areAllKnown(words []word) bool {
	return !slices.ContainsFunc(words, func(w word) bool { return !w.isKnown() })
}

func wordsToStrings(words []word) []string {
	list := make([]string, len(words))
	for i, w := range words {
		list[i] = string(w)
	}
	return list
}

func stringsToWords(list []string) []word {
	words := make([]word, len(list))
	for i, text := range list {
		words[i] = word(text)
	}
	return words
}

func readWords(args []*syntax.Word) []word {
	words := make([]word, len(args))
	for i, arg := range args {
		words[i] = readWord(arg)
	}
	return words
}

func readWord(arg *syntax.Word) word {
	if arg == nil {
		return ""
	}
	var text strings.Builder
	for i, part := range arg.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text.WriteString(readUnquoted(part.Value, i == 0))
		case *syntax.SglQuoted:
			text.WriteString(readSingleQuoted(part))
		case *syntax.DblQuoted:
			text.WriteString(readDoubleQuoted(part.Parts))
		default:
			text.WriteString(unknownSegment)
		}
	}
	return word(strings.ReplaceAll(text.String(), carriageReturnPlaceholder, "\r"))
}

// readUnquoted removes backslashes, and replaces globs, braces and tildes with unknown segments.
func readUnquoted(literal string, startsWord bool) string {
	if literal == "[" && startsWord || literal == "{}" {
		return literal
	}
	var text strings.Builder
	lastClosingBracket := strings.LastIndexAny(literal, "]}")
	for i := 0; i < len(literal); i++ {
		switch c := literal[i]; {
		case c == '\\' && i+1 < len(literal):
			i++
			text.WriteByte(literal[i])
		case c == '*', c == '?', c == ']', c == '}':
			text.WriteString(unknownSegment)
		case c == '[', c == '{':
			i = max(i, lastClosingBracket)
			text.WriteString(unknownSegment)
		case c == '~' && (i == 0 || literal[i-1] == '=' || literal[i-1] == ':'):
			text.WriteString(unknownSegment)
		case c == '=' && i == 0 && startsWord && len(literal) > 1: // zsh expands =name to the path of a program
			text.WriteString(unknownSegment + "/")
		default:
			text.WriteByte(c)
		}
	}
	return text.String()
}

func readSingleQuoted(part *syntax.SglQuoted) string {
	if !part.Dollar {
		return part.Value
	}
	// Shells differ on the escapes of $'...'. The unknown segment lets the text match a restriction but no allow rule.
	text, _, err := expand.Format(nil, part.Value, nil)
	if err != nil {
		return unknownSegment
	}
	return text + unknownSegment
}

func readDoubleQuoted(parts []syntax.WordPart) string {
	var text strings.Builder
	for _, part := range parts {
		literal, ok := part.(*syntax.Lit)
		if !ok {
			text.WriteString(unknownSegment)
			continue
		}
		for i := 0; i < len(literal.Value); i++ {
			if literal.Value[i] == '\\' && i+1 < len(literal.Value) && strings.IndexByte("$`\"\\", literal.Value[i+1]) >= 0 {
				i++
			}
			text.WriteByte(literal.Value[i])
		}
	}
	return text.String()
}

// optionSpec lists the options of a program that take the next word as their value.
type optionSpec struct {
	short string
	long  string // space-separated names
}

// takesValue reports whether the option w is followed by its value.
func (o optionSpec) takesValue(w word) bool {
	if name, long := strings.CutPrefix(string(w), "--"); long {
		return slices.Contains(strings.Fields(o.long), name)
	}
	return strings.IndexAny(string(w), o.short) == len(w)-1
}

// skipOptions returns args without the leading options and their values.
func (o optionSpec) skipOptions(args []word) []word {
	for len(args) > 0 && args[0].isOption() {
		option := args[0]
		args = args[1:]
		if option == "--" {
			break
		}
		if o.takesValue(option) && len(args) > 0 {
			args = args[1:]
		}
	}
	return args
}

// getOperands returns the args that are neither options nor option values.
func (o optionSpec) getOperands(args []word) []word {
	var found []word
	for args = o.skipOptions(args); len(args) > 0; args = o.skipOptions(args[1:]) {
		found = append(found, args[0])
	}
	return found
}
