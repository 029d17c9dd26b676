package shellenv

import (
	"fmt"
	"strings"
	"unicode"

	"spindle/sdk/secrets"
)

const (
	// maxDefinitionBytes is below Linux's limit of 128 KiB for one variable.
	maxDefinitionBytes = 120 << 10

	// maxTotalDefinitionBytes leaves most of the limit on arguments and variables to the command.
	maxTotalDefinitionBytes = 256 << 10
)

// addDefinitions returns script, preceded by the functions that it names directly or through another function.
// A script that names none costs nothing. The definitions are passed in env, which other users cannot read,
// and evaluated on the script's first line, which keeps its line numbers.
func addDefinitions(script string, definitions, env map[string]string) string {
	var prelude strings.Builder
	isVisited := map[string]bool{}
	totalBytes := 0
	for texts := []string{script}; len(texts) > 0 && len(definitions) > 0; texts = texts[1:] {
		for name := range strings.FieldsFuncSeq(texts[0], isWordSeparator) {
			definition, ok := definitions[name]
			if !ok || isVisited[name] {
				continue
			}
			isVisited[name] = true
			if len(definition) > min(maxDefinitionBytes, maxTotalDefinitionBytes-totalBytes) || secrets.IsInScript(definition) {
				continue
			}
			totalBytes += len(definition)
			texts = append(texts, definition)
			variable := fmt.Sprintf("SPINDLE_FUNCTION_%d", len(isVisited))
			env[variable] = definition
			fmt.Fprintf(&prelude, `eval "$%s" 2>/dev/null; unset %[1]s; `, variable)
		}
	}
	return prelude.String() + script
}

func isWordSeparator(r rune) bool {
	return unicode.IsSpace(r) || strings.ContainsRune(";&|()<>`\"'", r)
}
