package sandbox

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// AllowOwnDir grants access to a directory that Spindle has created for a command below one of its own denied directories.
// It returns the real path, since the command cannot follow a symlink in a denied directory.
func (l *Layout) AllowOwnDir(path string, access Access) (string, error) {
	realPath, err := filepath.EvalSymlinks(path)
	if err == nil && l != nil {
		l.Rules[realPath] = access
	}
	return realPath, err
}

// ExplainAccess describes, for the model, the rule that prevents writing the real path. It returns "" for a writable path.
func (l *Layout) ExplainAccess(path string) string {
	rulePath := l.findRule(path)
	switch access := l.Access(path); {
	case access == Write || rulePath == "/dev" || rulePath == "/proc":
		return ""
	case access == Deny:
		return fmt.Sprintf("%s is hidden by a deny rule or as a credential, so it cannot be read or written.", path)
	case filepath.Base(rulePath) == ".git":
		return fmt.Sprintf("%s is read-only. Changing the repository needs an approval.", rulePath)
	case rulePath != "/":
		return fmt.Sprintf("%s is protected, and so read-only.", rulePath)
	}
	return fmt.Sprintf("%s is read-only. %s", path, l.DescribeWritableRoots())
}

// DescribeWritableRoots lists, for the model, the directories that a command can write.
func (l *Layout) DescribeWritableRoots() string {
	roots := slices.DeleteFunc(l.listPaths(), func(path string) bool { return l.Rules[path] != Write })
	if len(roots) == 0 {
		return "The policy allows no writes."
	}
	return "The writable roots are " + strings.Join(roots, ", ") + "."
}
