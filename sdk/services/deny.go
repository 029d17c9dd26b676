package services

import (
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// denyPatternPrefix distinguishes a pattern from a path in [PathRules].Deny, since a path may contain "*" or "[".
const denyPatternPrefix = "glob:"

// NewDenyPattern returns the entry of [PathRules].Deny for the paths below the absolute directory dir that match pattern.
func NewDenyPattern(dir, pattern string) string {
	escaper := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`, `{`, `\{`, `}`, `\}`)
	return denyPatternPrefix + filepath.Join(escaper.Replace(dir), pattern)
}

// SplitDenyPattern returns the deepest literal directory of an entry of [PathRules].Deny, and the pattern below it.
// isPattern is false if the entry is a path.
func SplitDenyPattern(entry string) (dir, pattern string, isPattern bool) {
	pattern, isPattern = strings.CutPrefix(entry, denyPatternPrefix)
	if !isPattern {
		return entry, "", false
	}
	dir, pattern = doublestar.SplitPattern(pattern)
	return dir, pattern, true
}

// MatchesDenyEntry reports whether an entry of [PathRules].Deny covers the clean absolute path or a directory above it.
// It compares names and resolves no symlink.
func MatchesDenyEntry(entry, path string) bool {
	pattern, isPattern := strings.CutPrefix(entry, denyPatternPrefix)
	if !isPattern {
		return path == entry || strings.HasPrefix(path, strings.TrimSuffix(entry, "/")+"/")
	}
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if doublestar.MatchUnvalidated(pattern, path) {
			return true
		}
	}
	return false
}

// ResolveDenyEntry resolves the symlinks in the literal part of an entry of [PathRules].Deny, if it exists on this machine.
func ResolveDenyEntry(entry string) string {
	dir, pattern, isPattern := SplitDenyPattern(entry)
	realPath, err := filepath.EvalSymlinks(dir)
	switch {
	case err != nil:
		return entry
	case isPattern:
		return NewDenyPattern(realPath, pattern)
	}
	return realPath
}
