package secrets

import (
	"slices"
	"strings"
	"unicode"
)

var (
	// secretWords mark a secret anywhere in a name.
	secretWords = []string{"KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "AUTHORIZATION", "COOKIE"}

	// secretSegments mark a secret only as a whole segment: PAT, but not PATH.
	secretSegments = []string{"PASS", "PAT", "AUTH", "PWD", "PW", "JWT", "BEARER", "CREDS", "WEBHOOK", "SSHPASS", "PGPASS", "DBPASS"}

	// settingSegments end the name of a setting about a secret, such as SSH_AUTH_SOCK.
	settingSegments = []string{
		"SOCK", "MODE", "METHOD", "TYPE", "STATUS", "PROVIDER", "PROVIDERS", "BACKEND", "ENABLED", "DISABLED", "POLICY", "PARALLELISM",
	}
)

// IsName reports whether a variable, header or key of this name may hold a secret.
func IsName(name string) bool {
	if name == "PWD" {
		return false
	}
	upper := strings.ToUpper(name)
	if slices.ContainsFunc(secretWords, func(word string) bool { return strings.Contains(upper, word) }) {
		return true
	}
	segments := splitName(name)
	isSecretSegment := func(segment string) bool { return slices.Contains(secretSegments, segment) }
	return slices.ContainsFunc(segments, isSecretSegment) && !isSettingName(segments)
}

// isSecretVariableName is a stricter [IsName] for environment variables, where a false positive breaks a tool.
func isSecretVariableName(name string) bool {
	if name == "BW_SESSION" || strings.HasPrefix(name, "OP_SESSION_") { // these unlock a password manager
		return true
	}
	return IsName(name) && !isSettingName(splitName(name)) && !strings.HasPrefix(name, gitKeyPrefix)
}

// endsWithSecretWord is stricter than [IsName]: it accepts proxyPassword, but not PasswordAuthentication.
func endsWithSecretWord(name string) bool {
	segments := splitName(name)
	if len(segments) == 0 {
		return false
	}
	last := segments[len(segments)-1]
	return last == "SIG" || last == "SIGNATURE" || slices.Contains(secretSegments, last) ||
		slices.ContainsFunc(secretWords, func(word string) bool { return strings.HasSuffix(last, word) })
}

func isSettingName(segments []string) bool {
	return len(segments) > 0 && slices.Contains(settingSegments, segments[len(segments)-1])
}

// splitName returns the upper-case segments of a name in snake, kebab or camel case.
func splitName(name string) []string {
	var spaced strings.Builder
	var previous rune
	for _, r := range name {
		if unicode.IsLower(previous) && unicode.IsUpper(r) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToUpper(r))
		previous = r
	}
	return strings.FieldsFunc(spaced.String(), func(r rune) bool { return !unicode.IsLetter(r) })
}
