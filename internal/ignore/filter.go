package ignore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"spindle/internal/fileio"
	"spindle/internal/gitcmd"
)

const maxIgnoreFileBytes = 4 << 20

// Filter has the ignore rules that apply in a directory. Its paths are absolute.
type Filter struct {
	ignoreRules, gitRules *Rules // .ignore files take precedence over git's ignore files
	inRepository          bool
	foldCase              bool
}

// RuleFiles records whether a directory may contain .git, .gitignore and .ignore, the entries that affect a filter.
type RuleFiles struct{ git, gitignore, ignore bool }

// Record sets the flag for the directory entry name, if it is one of those three.
func (r *RuleFiles) Record(name []byte) {
	switch string(name) {
	case ".git":
		r.git = true
	case ".gitignore":
		r.gitignore = true
	case ".ignore":
		r.ignore = true
	}
}

// LoadAncestorFilter loads the ignore rules of the ancestors of dir.
func LoadAncestorFilter(ctx context.Context, dir string) (f Filter, err error) {
	for end := 0; end < len(dir)-1 && err == nil; end += 1 + strings.IndexByte(dir[end+1:], '/') {
		f, err = f.EnterDir(ctx, dir[:end+1], RuleFiles{true, true, true})
	}
	return f, err
}

// EnterDir returns the filter for the entries of dir, which ends in a slash.
func (f Filter) EnterDir(ctx context.Context, dir string, present RuleFiles) (_ Filter, err error) {
	var gitFiles []string
	if present.git {
		if repository, ok := gitcmd.Open(dir); ok {
			f.gitRules, f.inRepository = nil, true // an outer repository's rules do not apply
			gitFiles, f.foldCase = repository.Excludes(ctx)
		}
	}
	if present.gitignore && f.inRepository {
		// git does not follow a symlinked .gitignore
		if info, err := os.Lstat(dir + ".gitignore"); err == nil && info.Mode().IsRegular() {
			gitFiles = append(gitFiles, dir+".gitignore")
		}
	}
	for _, file := range gitFiles {
		f.gitRules, err = pushRules(f.gitRules, dir, file, f.foldCase)
		if err != nil {
			return f, err
		}
	}
	if present.ignore {
		f.ignoreRules, err = pushRules(f.ignoreRules, dir, dir+".ignore", false)
	}
	return f, err
}

// pushRules adds the rules in file. Like git, it treats an unreadable file as empty.
func pushRules(rules *Rules, dir, file string, foldCase bool) (*Rules, error) {
	data, err := fileio.ReadRegular(file, maxIgnoreFileBytes)
	if errors.Is(err, fileio.ErrTooLarge) {
		return nil, fmt.Errorf("%w: %s is larger than %d MiB", fileio.ErrTooLarge, file, maxIgnoreFileBytes>>20)
	} else if err != nil {
		return rules, nil
	}
	text, err := fileio.DecodeText(data)
	return rules.Push(dir, string(text), foldCase), err
}

// EnableGitignore returns a filter that obeys .gitignore files outside a repository too.
func (f Filter) EnableGitignore() Filter {
	f.inRepository = true
	return f
}

// IsIgnoredByGit is like [Filter.IsIgnored], but disregards .ignore files.
func (f Filter) IsIgnoredByGit(path string, isDir bool) bool {
	ignored, _ := f.gitRules.Match(path, isDir)
	return ignored
}

// IsIgnored reports whether path, an entry of the filter's directory, is ignored.
func (f Filter) IsIgnored(path []byte, isDir bool) bool {
	if f.ignoreRules == nil && f.gitRules == nil {
		return false
	}
	text := string(path)
	ignored, matched := f.ignoreRules.Match(text, isDir)
	if !matched {
		ignored, _ = f.gitRules.Match(text, isDir)
	}
	return ignored
}
