package secrets

import (
	"net/url"
	"regexp"
	"strings"
	"sync"
)

// minTokenLength separates a token in the user name of a URL from a real user name.
const minTokenLength = 16

// GetTokenPatterns returns the patterns of private keys, JWTs and common API keys.
// Each begins with literal text, which the matcher finds quickly.
var GetTokenPatterns = sync.OnceValue(func() (patterns []*regexp.Regexp) {
	for _, pattern := range []string{
		`-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*-----|\z)`,
		`eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*`, `sk-(?:proj-|ant-|svcacct-|or-|[[:alnum:]]{20})[\w-]{10,}`,
		`gh[pousr]_\w{30,}`, `github_pat_\w{30,}`, `glpat-[\w-]{20,}`, `xox[abprs]-[\w-]{10,}`, `AKIA[A-Z0-9]{16}`, `AIza[\w-]{35}`,
		`npm_[[:alnum:]]{36}`, `pypi-AgE[\w-]{30,}`, `hf_[[:alnum:]]{30,}`, `sk_live_\w{20,}`,
	} {
		patterns = append(patterns, regexp.MustCompile(pattern))
	}
	return patterns
})

type valuePatterns struct{ userInfo, mysqlDSN, assignment *regexp.Regexp }

var getValuePatterns = sync.OnceValue(func() valuePatterns {
	return valuePatterns{
		// net/url rejects the unescaped "/", "#" and "@" that passwords often have.
		userInfo: regexp.MustCompile(`^[^\s:/"']*(?::[^\s"']*?)?@(?:[^\s/,|"']*@)?`),
		mysqlDSN: regexp.MustCompile(`[\w.-]+:(\S+)@(?:tcp|unix)\(`),
		// name=value, "name": "value" and Name: value
		assignment: regexp.MustCompile(`([\w-]+)(?:["']?[ \t]*=[ \t]*|["']:[ \t]*|:[ \t]+)["']?(?:(?i:Bearer|Basic) )?`),
	}
})

// FindInValue returns the secrets that are part of text: the credentials of URLs and
// connection strings, values assigned to names such as "password", and known token formats.
func FindInValue(text string) []string {
	return append(findCredentials(text), findAssignedValues(text, endsWithSecretWord)...)
}

// findCredentials returns the secrets that can be recognized without a name.
func findCredentials(text string) (values []string) {
	for _, pattern := range GetTokenPatterns() {
		for _, match := range pattern.FindAllStringIndex(text, -1) {
			isWordStart := match[0] == 0 || !isLetter(text[match[0]-1]) // "task-or-..." contains "sk-or-"
			if isWordStart {
				values = append(values, text[match[0]:match[1]])
			}
		}
	}
	if !strings.Contains(text, "@") {
		return values
	}
	for _, match := range getValuePatterns().mysqlDSN.FindAllStringSubmatch(text, -1) {
		values = append(values, match[1])
	}
	for _, afterScheme := range strings.Split(text, "://")[1:] {
		userInfo := strings.TrimSuffix(getValuePatterns().userInfo.FindString(afterScheme), "@")
		user, password, _ := strings.Cut(userInfo, ":")
		if len(user) >= minTokenLength && password == "" {
			values = append(values, user)
		}
		if password != "" && !isPortAndPath(password) {
			values = appendDecoded(values, password)
		}
	}
	return values
}

// isPortAndPath recognizes the text after the colon in "http://host:4873/@scope".
func isPortAndPath(text string) bool {
	rest := strings.TrimLeft(text, "0123456789")
	return rest != text && strings.HasPrefix(rest, "/") && strings.HasSuffix(rest, "/")
}

// findAssignedValues returns the literal values that text assigns to names for which isSecret is true.
func findAssignedValues(text string, isSecret func(name string) bool) (values []string) {
	if !strings.ContainsAny(text, "=:") {
		return nil
	}
	for _, match := range getValuePatterns().assignment.FindAllStringSubmatchIndex(text, -1) {
		value := text[match[1]:]
		end := strings.IndexAny(value, " \t\r\n\"';&,")
		if end >= 0 {
			value = value[:end]
		}
		if isLiteralSecret(value) && isSecret(text[match[2]:match[3]]) {
			values = appendDecoded(values, value)
		}
	}
	return values
}

// isLiteralSecret is false for a path, a reference to another variable, a Boolean and a colour code.
func isLiteralSecret(value string) bool {
	isBoolean := strings.EqualFold(value, "true") || strings.EqualFold(value, "false")
	return len(value) > 3 && !isBoolean && !strings.ContainsAny(value[:1], "/~$`(") && !strings.Contains(value, ":*")
}

// appendDecoded appends value, and its percent-decoded form if that differs.
func appendDecoded(values []string, value string) []string {
	decoded, err := url.PathUnescape(value)
	if err == nil && decoded != value {
		values = append(values, decoded)
	}
	return append(values, value)
}

func isLetter(c byte) bool { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }
