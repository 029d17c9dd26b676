// Package secrets identifies the variables, settings and files that contain credentials.
package secrets

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"spindle/sdk/protocol"
)

// Mask is the text that replaces a secret.
const Mask = "[redacted]"

// minRedactedLength prevents values such as "1" and "true" from being masked wherever they occur.
const minRedactedLength = 6

// Files lists the files under $CODEX_HOME in which credentials are stored.
func Files(home string) []string {
	return []string{filepath.Join(home, "auth.json"), filepath.Join(home, ".credentials.json")}
}

// Variables lists the environment variables from which a config, given as
// JSON, takes credentials. Their names need not pass [IsName].
func Variables(config protocol.Raw) []string {
	var names []string
	walkStrings(config, "", "", func(parent, key, text string) {
		if isVariableNameKey(parent, key) {
			names = append(names, text)
		}
	})
	return names
}

// Values lists the secrets in a JSON document: a config, or a file of [Files].
func Values(document protocol.Raw) []string {
	var values, args []string
	walkStrings(document, "", "", func(parent, key, text string) {
		switch {
		case isVariableNameKey(parent, key), key == "env_vars", strings.HasSuffix(key, "_store"), key == "env_key_instructions":
		case IsName(key), slices.Contains([]string{"env", "set", "http_headers", "headers", "query_params"}, parent):
			values = append(values, text, strings.TrimPrefix(text, "Bearer "))
		case key == "args":
			args = append(args, text)
		default:
			values = append(values, FindInValue(text)...)
		}
	})
	values = append(values, InArguments(args)...)
	slices.Sort(values)
	return slices.Compact(values)
}

// InEnvironment lists the secrets among KEY=VALUE pairs. A variable in secretNames is a secret even if its name does
// not look like one.
func InEnvironment(environ, secretNames []string) []string {
	var values []string
	for _, pair := range environ {
		name, value, _ := strings.Cut(pair, "=")
		if isSecretVariableName(name) || slices.Contains(secretNames, name) {
			values = append(values, value)
		}
		values = append(values, FindInValue(value)...)
	}
	return values
}

// InArguments lists the secrets of a command line: in --token=X, in --token X, in headers and in URLs.
func InArguments(args []string) (values []string) {
	for i, arg := range args {
		name, value, hasValue := strings.Cut(arg, "=")
		if hasValue && IsName(name) {
			values = append(values, value)
		} else if strings.HasPrefix(arg, "-") && IsName(name) && i+1 < len(args) {
			values = append(values, args[i+1])
		}
		if name, value, isHeader := strings.Cut(arg, ": "); isHeader && IsName(name) {
			values = append(values, strings.TrimPrefix(value, "Bearer "))
		}
		values = append(values, FindInValue(arg)...)
	}
	return values
}

// Redactor returns a replacer that replaces each of the values with [Mask].
func Redactor(values []string) *strings.Replacer {
	var pairs []string
	// Longest first: if one secret is a prefix of another, the rest of the longer one would stay visible.
	for _, value := range slices.SortedFunc(slices.Values(values), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		if len(value) >= minRedactedLength {
			pairs = append(pairs, value, Mask)
		}
	}
	return strings.NewReplacer(pairs...)
}

// isVariableNameKey reports whether the value of a config key is the name of an environment variable.
func isVariableNameKey(parent, key string) bool {
	return key == "env_key" || strings.HasSuffix(key, "_env_var") || parent == "env_http_headers"
}

// walkStrings calls visit for every string, with its key and the key of the enclosing object.
func walkStrings(value protocol.Raw, parent, key string, visit func(parent, key, text string)) {
	switch value.Kind() {
	case '"':
		visit(parent, key, protocol.Text(value))
	case '{':
		_ = protocol.Members(value, func(name []byte, member protocol.Raw) bool { // members before a syntax error are visited
			walkStrings(member, key, string(name), visit)
			return true
		})
	case '[':
		var elements []protocol.Raw
		_ = protocol.Unmarshal(value, &elements) // elements before a syntax error are visited
		for _, element := range elements {
			walkStrings(element, parent, key, visit)
		}
	}
}
