package config

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

func isPattern(path string) bool { return strings.ContainsAny(path, "*?[") }

// splitPatternKey moves the glob part of base, a key of a filesystem table, to the start of relativePath.
// A relative pattern applies in the workspace roots.
func splitPatternKey(base, relativePath string) (newBase, pattern string) {
	newBase, pattern = doublestar.SplitPattern(base)
	if !strings.ContainsAny(newBase[:1], "/~:") {
		return baseWorkspace, filepath.Join(base, relativePath)
	}
	return newBase, filepath.Join(pattern, relativePath)
}

// addPatternRule adds a rule whose relative path is a pattern. Only a denial can be enforced, so a write rule is
// dropped and a read rule denies.
func (r *profileResolver) addPatternRule(spec pathSpec, level access) error {
	if !doublestar.ValidatePattern(spec.relativePath) {
		return fmt.Errorf("`%s` is not a valid pattern", spec.relativePath)
	}
	const prefix = "Only a `deny` rule can have a pattern, so "
	switch level {
	case accessWrite:
		r.warnings = append(r.warnings, fmt.Sprintf(prefix+"the `write` rule for `%s` grants nothing.", spec.relativePath))
		return nil
	case accessRead:
		r.warnings = append(r.warnings, fmt.Sprintf(prefix+"the `read` rule for `%s` denies its matches.", spec.relativePath))
	case accessDeny:
	}
	r.accessByPath[spec] = accessDeny
	return nil
}

// restrictToMinimal replaces a missing or denying rule for `:root` by the pattern that denies each entry of /.
// The exec plugin keeps the system's programs and libraries readable under it. It reports whether the profile can run a program.
func (r *profileResolver) restrictToMinimal() bool {
	root := pathSpec{baseRoot, "."}
	if r.accessByPath[root] == accessRead || r.accessByPath[root] == accessWrite {
		return true
	}
	delete(r.accessByPath, root)
	r.accessByPath[pathSpec{baseRoot, "*"}] = accessDeny
	return r.accessByPath[pathSpec{baseMinimal, "."}] == accessRead
}
