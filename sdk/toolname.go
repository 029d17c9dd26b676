package sdk

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// MaxToolNameLength is the length, in bytes, of the longest tool name that every model API accepts.
const MaxToolNameLength = 64

// IsValidToolName reports whether name matches ^[a-zA-Z0-9_-]{1,64}$.
// A model API rejects the whole request if one tool name is invalid.
func IsValidToolName(name string) bool {
	return name != "" && len(name) <= MaxToolNameLength && HasOnlyToolNameRunes(name)
}

// HasOnlyToolNameRunes reports whether name consists of ASCII letters, digits, "_" and "-". It does not check the length.
func HasOnlyToolNameRunes(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool { return !isToolNameRune(r) })
}

// SanitizeToolName replaces each rune that a tool name must not contain with "_".
func SanitizeToolName(name string) string {
	return strings.Map(func(r rune) rune {
		if isToolNameRune(r) {
			return r
		}
		return '_'
	}, name)
}

// NormalizeToolName converts a tool name or a call id to 1 to maxLength valid characters.
// A valid name is returned unchanged. Any other name gets a 9-byte hash suffix, so that distinct
// names stay distinct; maxLength must be at least 9.
func NormalizeToolName(name string, maxLength int) string {
	if name != "" && len(name) <= maxLength && HasOnlyToolNameRunes(name) {
		return name
	}
	digest := sha256.Sum256([]byte(name))
	suffix := "_" + hex.EncodeToString(digest[:4])
	sanitized := SanitizeToolName(name)
	return sanitized[:min(len(sanitized), maxLength-len(suffix))] + suffix
}

// QualifyToolName returns "NAMESPACE__NAME", or name if namespace is empty.
// Model APIs without namespaces identify a tool by this name.
func QualifyToolName(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "__" + name
}

func isToolNameRune(r rune) bool {
	return r == '_' || r == '-' || r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z'
}
