package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"spindle/internal/filecache"
)

// xdgVariables move the directories below $HOME. A tool may use either location.
var xdgVariables = map[string]string{".config/": "XDG_CONFIG_HOME", ".local/share/": "XDG_DATA_HOME", ".cache/": "XDG_CACHE_HOME"}

// expandPaths returns the absolute paths that a list names. Its entries are separated by whitespace, and "+" stands for a space.
// An entry is relative to userHome, or starts with a variable and applies only if that is an absolute path.
func expandPaths(list, userHome string, getVariable func(string) string) []string {
	var paths []string
	add := func(dir, relativePath string) {
		if filepath.IsAbs(dir) {
			paths = append(paths, filepath.Join(dir, relativePath))
		}
	}
	for entry := range strings.FieldsSeq(list) {
		entry = strings.ReplaceAll(entry, "+", " ")
		if reference, isVariable := strings.CutPrefix(entry, "$"); isVariable {
			name, relativePath, _ := strings.Cut(reference, "/")
			for _, dir := range filepath.SplitList(getVariable(name)) {
				add(dir, relativePath)
			}
			continue
		}
		add(userHome, entry)
		for prefix, name := range xdgVariables {
			if relativePath, ok := strings.CutPrefix(entry, prefix); ok {
				add(getVariable(name), relativePath)
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// pathList is a list of well-known paths on this machine, most of which are missing.
type pathList struct {
	getAll func() []string
	cache  filecache.Cache[string, []string] // by home directory
}

func newPathList(list string) *pathList {
	return &pathList{getAll: sync.OnceValue(func() []string { return expandPaths(list, os.Getenv("HOME"), os.Getenv) })}
}

// getCandidates omits the paths that are known to be missing. It costs one stat call for each directory, not for each path.
func (l *pathList) getCandidates() []string {
	userHome := filepath.Clean(os.Getenv("HOME"))
	return l.cache.Get(nil, userHome, func(reads *filecache.Reads) []string {
		listings := map[string][]fs.DirEntry{}
		unlistable := map[string]bool{}
		var isMissing func(path string) bool
		isMissing = func(path string) bool {
			dir := filepath.Dir(path)
			if path == userHome || !isWithin(path, userHome) {
				return false
			}
			if isMissing(dir) {
				return true
			}
			if _, isListed := listings[dir]; !isListed {
				entries, err := reads.Dir(dir)
				listings[dir] = entries
				unlistable[dir] = err != nil
			}
			return !unlistable[dir] && !slices.ContainsFunc(listings[dir], func(entry fs.DirEntry) bool {
				return strings.EqualFold(entry.Name(), filepath.Base(path)) // the file system may ignore case
			})
		}
		return slices.DeleteFunc(slices.Clone(l.getAll()), isMissing)
	})
}
