package tomldoc

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
)

func applyEdit(text, keyPath, value string) ([]byte, Table, error) {
	table, _, err := Parse([]byte(text))
	if err != nil {
		return nil, nil, err
	}
	path, err := SplitPath(keyPath)
	if err != nil {
		return nil, nil, err
	}
	parsed, err := FromJSON([]byte(value), RejectNulls)
	if err == nil {
		err = Set(table, path, parsed)
	}
	if err == nil {
		_, err = normalizeValue(table, 0)
	}
	if err != nil {
		return nil, nil, err
	}
	result, err := Rewrite([]byte(text), table)
	return result, table, err
}

var rewriteCases = []struct{ name, text, keyPath, value, expected string }{
	{"empty file", "", "a.b", `1`, "[a]\nb = 1\n"},
	{"only comments", "# c", "a", `1.0`, "# c\na = 1.0\n"},
	{"value", "# top\n  Model  =  'a' # why\nz = 0x10\n", "Model", `"b"`, "# top\n  Model  =  \"b\" # why\nz = 0x10\n"},
	{"same value", "a = 0x10", "a", `16`, "a = 0x10"},
	{"long value", "a = [\n 1, # one\n] # end\nb = '''\n[x]\n'''\n", "a", `[2]`, "a = [2] # end\nb = '''\n[x]\n'''\n"},
	{"root key", "#:schema x\n\n# about t\n[t]\n", "a", `true`, "#:schema x\n\na = true\n# about t\n[t]\n"},
	{"new key", "[t]\na = 1\n\n# about u\n[u]\n", "t.b", `2`, "[t]\na = 1\nb = 2\n\n# about u\n[u]\n"},
	{"dotted key", "t.a = 1\nz = 1\n", "t.b", `2`, "t.a = 1\nt.b = 2\nz = 1\n"},
	{"inline table", "t = {z = 1, a = 2} # c\n", "t.m", `3`, "t = { z = 1, a = 2, m = 3 } # c\n"},
	{"implicit table", "[t.u]\na = 1\n[v]\n", "t.b", `2`, "[t.u]\na = 1\n\n[t]\nb = 2\n[v]\n"},
	{"sibling table", "[p.a]\nx = 1\n\n[v]\n", `p."a@b.c"`, `{"on":true}`, "[p.a]\nx = 1\n\n[p.\"a@b.c\"]\non = true\n\n[v]\n"},
	{"replaced table", "[t] # h\na = 1 # one\nb = 2\n", "t", `{"a":5}`, "[t] # h\na = 5 # one\n"},
	{"deleted table", "a = 1\n\n[t]\nb = 1\n\n[t.u]\n\n# about v\n[v]\n", "t", `null`, "a = 1\n\n# about v\n[v]\n"},
	{"table to value", "[t]\nb = 1\n", "t", `1`, "t = 1\n"},
	{"new list of tables", "", "s.c", `[{"n":"a"},{"n":"b"}]`, "[[s.c]]\nn = \"a\"\n\n[[s.c]]\nn = \"b\"\n"},
	{"longer list", "[[c]]\nn = 1 # one\n[z]\n", "c", `[{"n":1},{"n":2}]`, "[[c]]\nn = 1 # one\n\n[[c]]\nn = 2\n[z]\n"},
	{"shorter list", "[[c]]\nn = 1 # one\n[[c]]\nn = 2 # two\n", "c", `[{"n":2}]`, "[[c]]\nn = 2 # two\n"},
	{"text stays text", "", `"a\"b"`, `"x\"\n[y]\u007f\\é"`, "\"a\\\"b\" = \"x\\\"\\n[y]\\u007f\\\\é\"\n"},
	{
		"odd values", "a = nan\nb = 1979-05-27 07:32:00Z\nc = -inf\n", "d", `1e30`,
		"a = nan\nb = 1979-05-27 07:32:00Z\nc = -inf\nd = 1e+30\n",
	},
}

func TestRewrite_Examples(t *testing.T) {
	for _, c := range rewriteCases {
		actual, _, err := applyEdit(c.text, c.keyPath, c.value)
		assert.NoError(t, err)
		assert.Equal(t, c.name, string(actual), c.expected)
	}
}

// FuzzRewrite checks that every edit that is valid for the table can be written to the text.
func FuzzRewrite(f *testing.F) {
	for _, c := range rewriteCases {
		f.Add(c.text, c.keyPath, c.value)
	}
	f.Fuzz(func(t *testing.T, text, keyPath, value string) {
		actual, expected, err := applyEdit(strings.ReplaceAll(text, "\r", ""), strings.ToValidUTF8(keyPath, "?"), value)
		if expected == nil {
			return // the input was rejected before Rewrite
		}
		if table, _, _ := Parse(actual); err != nil || !reflect.DeepEqual(table, expected) {
			t.Fatalf("%v\n%s", err, actual)
		}
	})
}

type generator struct {
	*rand.Rand
	commentCount int
}

func (g *generator) generateKey() string { return []string{"a", "b", "B", "c.d", "é"}[g.IntN(5)] }

func (g *generator) generateValue(depth int) any {
	switch kind := g.IntN(8); {
	case depth > 0 && kind < 3:
		return g.generateTable(depth - 1)
	case depth > 0 && kind == 3:
		return []any{g.generateTable(depth - 1), g.generateTable(depth - 1), g.generateTable(depth - 1)}[:g.IntN(4)]
	}
	return []any{int64(g.IntN(3)), "# [x]\n\"", true, Float("1.5"), Datetime("2020-01-02"), []any{"s", Table{"k": false}}}[g.IntN(6)]
}

func (g *generator) generateTable(depth int) Table {
	table := Table{}
	for range g.IntN(4) {
		table[g.generateKey()] = g.generateValue(depth)
	}
	return table
}

// formatTable formats table in a random mix of TOML layouts, with comments on separate lines.
func (g *generator) formatTable(header, dotted []string, table Table) (keys, sections string) {
	for _, key := range Keys(table) {
		g.commentCount++
		comment := fmt.Sprintf("%s# comment %d\n", strings.Repeat("\n", g.IntN(2)), g.commentCount)
		relative := append(slices.Clip(dotted), key)
		path := slices.Concat(header, relative)
		child, _ := table[key].(Table)
		switch layout := g.IntN(4); {
		case len(child) > 0 && layout == 0:
			k, s := g.formatTable(header, relative, child)
			keys, sections = keys+k, sections+s
		case child != nil && layout < 3:
			k, s := g.formatTable(path, nil, child)
			section := comment + " [ " + JoinPath(path...) + " ]\n" + k
			if k == "" && s != "" { // the header may then follow its subtables or be omitted
				sections += []string{s + section, s}[layout%2]
			} else {
				sections += section + s
			}
		case getTableList(table[key]) != nil && layout < 3:
			for _, element := range getTableList(table[key]) {
				k, s := g.formatTable(path, nil, element.(Table))
				sections += "[[" + JoinPath(path...) + "]]\n" + k + s
			}
		default:
			keys += comment + formatAssignment(relative, table[key])
		}
	}
	return keys, sections
}

func listComments(text string) []string {
	return slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return !strings.HasPrefix(line, "#") })
}

func TestRewrite_RandomEditsPreserveComments(t *testing.T) {
	for seed := range uint64(3000) {
		g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
		expected := g.generateTable(4)
		keys, sections := g.formatTable(nil, nil, expected)
		text := keys + sections
		for range 4 {
			expected = Clone(expected)
			path := []string{g.generateKey(), g.generateKey(), g.generateKey()}[:1+g.IntN(3)]
			value := []any{nil, g.generateValue(3), g.generateValue(3)}[g.IntN(3)]
			isInsertion := Get(expected, path...) == nil && !strings.Contains(text, "{")
			if err := Set(expected, path, value); err != nil {
				continue
			}
			after, err := Rewrite([]byte(text), expected)
			actual, _, _ := Parse(after)
			if err != nil || !reflect.DeepEqual(actual, expected) || !slices.Equal(listComments(text), listComments(string(after))) ||
				isInsertion && !containsLinesInOrder(text, string(after)) {
				t.Fatalf("seed %d: %q = %v: %v\n%s\n-----\n%s", seed, path, value, err, text, after)
			}
			text = string(after)
		}
	}
}

func containsLinesInOrder(before, after string) bool {
	lines := strings.Split(before, "\n")
	for line := range strings.SplitSeq(after, "\n") {
		if len(lines) > 0 && line == lines[0] {
			lines = lines[1:]
		}
	}
	return len(lines) == 0
}
