package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/bmatcuk/doublestar/v4"

	"spindle/sdk/services"
)

// maxPatternMatches limits the paths that one deny pattern matches, since each takes a mount.
const maxPatternMatches = 4096

// systemPaths are what a program needs to start. They stay readable under the pattern "/*", which a profile's `:minimal` becomes.
var systemPaths = []string{
	"/bin", "/sbin", "/usr", "/etc", "/lib", "/lib32", "/lib64", "/nix/store", "/run/current-system/sw", "/run/systemd/resolve",
	"/System", "/Library", "/opt/homebrew",
}

func (b *builder) allowSystemReads() {
	for _, path := range systemPaths {
		realPath, exists := b.findPath(path)
		if _, hasRule := b.Rules[realPath]; exists && !hasRule {
			b.Rules[realPath] = Read
		}
	}
}

// denyMatches denies the existing paths below dir that match pattern, except those that have a rule of their own.
func (b *builder) denyMatches(dir, pattern string) {
	dir = b.resolvePath(dir)
	if dir == "/" && pattern == "*" {
		b.allowSystemReads()
	}
	b.denyPatterns = append(b.denyPatterns, services.NewDenyPattern(dir, pattern))
	matchCount := 0
	denyMatch := func(name string, _ fs.DirEntry) error {
		matchCount++
		if matchCount > maxPatternMatches {
			return errors.New("it matches too many paths; deny their directory instead")
		}
		realPath, exists := b.findPath(filepath.Join(dir, name))
		_, hasRule := b.Rules[realPath]
		isSystemLink := dir == "/" && pattern == "*" && filepath.Dir(realPath) != "/" // its target's directory has a rule
		if exists && !hasRule && !isSystemLink {
			b.Rules[realPath] = Deny
		}
		return nil
	}
	if err := doublestar.GlobWalk(os.DirFS(dir), pattern, denyMatch, doublestar.WithNoFollow()); err != nil {
		b.err = newUnavailableError("the deny pattern %s (limit: %d matches): %v", filepath.Join(dir, pattern), maxPatternMatches, err)
	}
}

// matchesDenyPattern reports whether a deny pattern matches path, which need not exist, and no deeper rule overrides it.
func (l *Layout) matchesDenyPattern(path string) bool {
	isMatch := func(path string) bool {
		return slices.ContainsFunc(l.denyPatterns, func(entry string) bool { return services.MatchesDenyEntry(entry, path) })
	}
	return isMatch(path) && !isMatch(l.findRule(path))
}
