package tomldoc

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"
)

// quoteString returns text as a TOML basic string. JSON's escapes are valid in TOML, which also requires DEL to be escaped.
func quoteString(text string) string {
	quoted, _ := jsontext.AppendQuote(nil, text) // on error the bad character is replaced
	return strings.ReplaceAll(string(quoted), "\x7f", `\u007f`)
}

// JoinPath formats path as a dotted key.
func JoinPath(path ...string) string {
	const bareKeyCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
	parts := slices.Clone(path)
	for i, key := range parts {
		if key == "" || strings.Trim(key, bareKeyCharacters) != "" {
			parts[i] = quoteString(key)
		}
	}
	return strings.Join(parts, ".")
}

// formatInline formats value on one line. Table keys are ordered by descending rank, then by name.
func formatInline(value any, rank map[string]int) string {
	var parts []string
	switch value := value.(type) {
	case string:
		return quoteString(value)
	case []any:
		for _, element := range value {
			parts = append(parts, formatInline(element, rank))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case Table:
		if len(value) == 0 {
			return "{}"
		}
		keys := Keys(value)
		slices.SortStableFunc(keys, func(a, b string) int { return cmp.Compare(rank[b], rank[a]) })
		for _, key := range keys {
			parts = append(parts, JoinPath(key)+" = "+formatInline(value[key], rank))
		}
		return "{ " + strings.Join(parts, ", ") + " }"
	}
	return fmt.Sprint(value)
}

// getTableList returns value if it is a non-empty list of tables, which can be written with [[headers]]. Otherwise it returns
// nil.
func getTableList(value any) []any {
	list, _ := value.([]any)
	if len(list) == 0 || slices.ContainsFunc(list, func(element any) bool { return !isTable(element) }) {
		return nil
	}
	return list
}

func isTable(value any) bool {
	_, ok := value.(Table)
	return ok
}

func needsHeader(value any) bool { return isTable(value) || getTableList(value) != nil }

// writeSections writes value as sections. It writes nothing unless needsHeader(value) is true.
func writeSections(out *strings.Builder, path []string, value any) {
	if table, ok := value.(Table); ok {
		writeSection(out, path, table, false)
	}
	for _, element := range getTableList(value) {
		writeSection(out, path, element.(Table), true)
	}
}

func writeSection(out *strings.Builder, path []string, table Table, isElement bool) {
	keys := Keys(table)
	switch {
	case isElement:
		fmt.Fprintf(out, "\n[[%s]]\n", JoinPath(path...))
	case len(keys) == 0 || slices.ContainsFunc(keys, func(key string) bool { return !needsHeader(table[key]) }):
		fmt.Fprintf(out, "\n[%s]\n", JoinPath(path...))
	}
	for _, key := range keys {
		if !needsHeader(table[key]) {
			out.WriteString(formatAssignment([]string{key}, table[key]))
		}
	}
	for _, key := range keys {
		writeSections(out, append(slices.Clip(path), key), table[key])
	}
}

func formatAssignment(path []string, value any) string {
	return JoinPath(path...) + " = " + formatInline(value, nil) + "\n"
}
