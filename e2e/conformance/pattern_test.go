package conformance

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"spindle/sdk/protocol"
)

// object is an untyped JSON object, so that one matcher handles every message type.
type object = map[string]any

var (
	placeholder = regexp.MustCompile(`\$[A-Za-z][A-Za-z0-9_]*`)
	wildcard    = regexp.MustCompile(placeholder.String() + `|…`)
)

// bindings maps each $name to its text.
type bindings map[string]string

func (b bindings) expand(text string) string {
	return placeholder.ReplaceAllStringFunc(text, func(name string) string {
		if value, ok := b[name]; ok {
			return value
		}
		return name
	})
}

// expandJSON is like expand, but escapes the text for use inside a JSON string.
func (b bindings) expandJSON(json string) string {
	return placeholder.ReplaceAllStringFunc(json, func(name string) string {
		quoted := encodeJSON(b.expand(name))
		return quoted[1 : len(quoted)-1]
	})
}

// match returns the mismatches between expected and actual, and binds each unbound $name in expected.
func (b bindings) match(path string, expected, actual any, partial bool) (mismatches []string) {
	switch expected := expected.(type) {
	case object:
		if actual, ok := actual.(object); ok {
			return b.matchObject(path, expected, actual, partial)
		}
	case []any:
		if actual, ok := actual.([]any); ok && len(actual) == len(expected) {
			for i := range expected {
				mismatches = append(mismatches, b.match(fmt.Sprintf("%s[%d]", path, i), expected[i], actual[i], partial)...)
			}
			return mismatches
		}
	case string:
		text, isText := actual.(string)
		_, isNumber := actual.(float64)
		if expected == "$any" || expected == "$number" && isNumber || expected != "$number" && isText && b.matchText(expected, text) {
			return nil
		}
	default:
		if expected == actual {
			return nil
		}
	}
	return []string{fmt.Sprintf("%s is %.400s, expected %.400s", path, encodeJSON(actual), encodeJSON(expected))}
}

func (b bindings) matchObject(path string, expected, actual object, partial bool) (mismatches []string) {
	names := maps.Clone(expected)
	if !partial {
		maps.Copy(names, actual)
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		_, isListed := expected[name]
		switch _, present := actual[b.expand(name)]; {
		case expected[name] == "$absent" && present:
			mismatches = append(mismatches, path+"."+name+" is present")
		case expected[name] == "$absent":
		case isListed || expected[b.replaceValuesWithNames(name)] == nil:
			mismatches = append(mismatches, b.match(path+"."+name, expected[name], actual[b.expand(name)], partial)...)
		}
	}
	return mismatches
}

func (b bindings) matchText(expected, actual string) bool {
	var unbound []string
	literals := wildcard.Split(expected, -1)
	expression := "(?s)^"
	for i, name := range wildcard.FindAllString(expected, -1) {
		expression += regexp.QuoteMeta(literals[i])
		switch value, bound := b[name]; {
		case name == "…":
			expression += ".*"
		case bound:
			expression += regexp.QuoteMeta(value)
		default:
			expression += "(.+?)"
			unbound = append(unbound, name)
		}
	}
	found := regexp.MustCompile(expression + regexp.QuoteMeta(literals[len(literals)-1]) + "$").FindStringSubmatch(actual)
	if found == nil {
		return false
	}
	for i, name := range unbound {
		// Distinct names require distinct values, so that a fork's id cannot equal its source's.
		if slices.Contains(slices.Collect(maps.Values(b)), found[i+1]) {
			return false
		}
		b[name] = found[i+1]
	}
	return true
}

// replaceValuesWithNames is the inverse of expand. It skips short values, which can occur by coincidence.
func (b bindings) replaceValuesWithNames(text string) string {
	for _, name := range slices.SortedFunc(maps.Keys(b), func(x, y string) int { return len(b[y]) - len(b[x]) }) {
		if len(b[name]) > 10 {
			text = strings.ReplaceAll(text, b[name], name)
		}
	}
	return text
}

func encodeJSON(value any) string {
	json, err := protocol.Marshal(value)
	if err != nil {
		panic(err) // it was decoded from JSON
	}
	return string(json)
}

func TestPattern_Matching(t *testing.T) {
	for _, c := range []struct {
		expected, actual string
		partial, matches bool
	}{
		{`{"a":1}`, `{"a":1,"b":null}`, false, true},
		{`{"a":1}`, `{"a":1,"b":false}`, false, false},
		{`{"a":1}`, `{"a":1,"b":false}`, true, true},
		{`{"a":1}`, `{}`, true, false},
		{`{"a":null}`, `{"a":{}}`, true, false},
		{`{"a":[]}`, `{"a":null}`, false, false},
		{`{"a":"$absent"}`, `{}`, false, true},
		{`{"a":"$absent"}`, `{"a":null}`, false, false},
		{`[1]`, `[1,2]`, true, false},
		{`["$number","$any"]`, `[2.5,null]`, false, true},
		{`"$number"`, `"2"`, false, false},
		{`"…"`, `null`, false, false},
		{`"a.…c"`, `"a.b\nc"`, false, true},
		{`"a.…c"`, `"abc"`, false, false},
		{`["$x","no $x"]`, `["1","no 1"]`, false, true},
		{`["$x","$x"]`, `["1","2"]`, false, false},
		{`["$x","$y"]`, `["1","1"]`, false, false},
		{`{"$WORK":1}`, `{"/a/long/directory":1}`, false, true},
		{`{"$WORK":1}`, `{"/a/long/directory":2}`, false, false},
	} {
		mismatches := bindings{"$WORK": "/a/long/directory"}.match("", decodeJSON(t, c.expected), decodeJSON(t, c.actual), c.partial)
		if (mismatches == nil) != c.matches {
			t.Errorf("%+v: %q", c, mismatches)
		}
	}
}

func decodeJSON(t *testing.T, json string) (value any) {
	t.Helper()
	if err := protocol.Unmarshal([]byte(json), &value); err != nil {
		t.Fatalf("%.200s: %v", json, err)
	}
	return value
}
