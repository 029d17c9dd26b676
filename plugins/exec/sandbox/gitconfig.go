package sandbox

import (
	"regexp"
	"strings"
	"sync"
)

// gitSetting is one assignment of a git config file. section and key are in lower case.
type gitSetting struct{ section, key, value string }

// getGitTokenPattern matches a section header (group 1), a key with "=" (group 2), or text to skip.
var getGitTokenPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\A(?:\[([\w-]*)(?:[^\]"\n]|"(?:[^"\\\n]|\\.)*")*\]|([\w-]+)[ \t]*=|\s+|[^\n]+)`)
})

// parseGitConfig returns the assignments of a config file, without subsection names. The caller
// follows includes under every condition, which `git config` cannot do, and starts no process.
func parseGitConfig(text string) []gitSetting {
	var settings []gitSetting
	var section string
	text = strings.ReplaceAll(text, "\r\n", "\n")
	for text != "" {
		match := getGitTokenPattern().FindStringSubmatch(text)
		text = text[len(match[0]):]
		if match[1] != "" {
			section = strings.ToLower(match[1])
		}
		if match[2] != "" {
			setting := gitSetting{section: section, key: strings.ToLower(match[2])}
			setting.value, text = cutGitValue(text)
			settings = append(settings, setting)
		}
	}
	return settings
}

// cutGitValue decodes the value at the start of text, and returns the text after it.
func cutGitValue(text string) (value, rest string) {
	var decoded []byte
	isQuoted := false
	trimmedLength := 0
	for index := 0; index < len(text); index++ {
		character := text[index]
		switch {
		case character == '\n' || !isQuoted && (character == '#' || character == ';'):
			return string(decoded[:trimmedLength]), text[index:]
		case !isQuoted && (character == ' ' || character == '\t'):
			if len(decoded) > 0 {
				decoded = append(decoded, character)
			}
			continue
		case character == '"':
			isQuoted = !isQuoted
		case character == '\\' && index+1 < len(text):
			index++
			decoded = append(decoded, gitEscapes[text[index]]...)
		default:
			decoded = append(decoded, character)
		}
		trimmedLength = len(decoded)
	}
	return string(decoded[:trimmedLength]), ""
}

// gitEscapes has no entry for a newline, which continues the line.
var gitEscapes = map[byte]string{'n': "\n", 't': "\t", 'b': "\b", '"': `"`, '\\': `\`}
