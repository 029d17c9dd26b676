package sandbox

import (
	"cmp"
	"errors"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"spindle/internal/filecache"
	"spindle/sdk/services"
)

// builder adds rules to a layout, and records the first error.
type builder struct {
	*Layout
	userHome       string                // the real path of $HOME, or ""
	workspaceRoots []string              // also under a read-only policy
	links          []string              // the symlinks that were followed to resolve any rule's path
	linkResults    map[string]linkResult // so that one layout costs one readlink call per path
	repositories   map[string]bool       // the working trees that are already protected
	err            error
}

// linkResult is the result of readlink, whose error also shows whether the path exists.
type linkResult struct {
	target string
	err    error
}

func (r linkResult) isLink() bool { return r.err == nil }

func (r linkResult) isMissing() bool { return filecache.Missing(r.err) }

func newBuilder(layout *Layout, roots []string) *builder {
	layout.Replacements, layout.missingFiles = map[string]string{}, map[string]bool{}
	b := &builder{Layout: layout, workspaceRoots: roots, linkResults: map[string]linkResult{}, repositories: map[string]bool{}}
	b.userHome, _ = b.findPath(os.Getenv("HOME"))
	b.links = nil
	return b
}

func (b *builder) readLink(path string) linkResult {
	result, isCached := b.linkResults[path]
	if isCached {
		return result
	}
	result = b.linkResults[filepath.Dir(path)]
	if !result.isMissing() {
		result.target, result.err = os.Readlink(path)
	}
	b.linkResults[path] = result
	return result
}

func (b *builder) followLinks(path string) (string, error) {
	realPath, links, err := followLinks(path, func(path string) (string, error) {
		result := b.readLink(path)
		return result.target, result.err
	})
	b.links = append(b.links, links...)
	return realPath, err
}

// resolvePath returns the real path of a path that the policy names.
func (b *builder) resolvePath(path string) string {
	realPath, err := b.followLinks(path)
	if err != nil {
		b.err = cmp.Or(b.err, newUnavailableError("%v", err))
		return "/proc" // already denied
	}
	return realPath
}

// findPath is resolvePath for a default rule: it returns "" for a path that cannot be resolved, such as a symlink loop.
func (b *builder) findPath(path string) (realPath string, exists bool) {
	realPath, err := b.followLinks(path)
	return realPath, err == nil && b.exists(realPath)
}

// exists does not follow a symlink at the end of path.
func (b *builder) exists(path string) bool {
	result := b.readLink(path)
	return result.isLink() || errors.Is(result.err, syscall.EINVAL)
}

// makeReadOnly downgrades write access at path to read access. It never grants access.
func (b *builder) makeReadOnly(path string) {
	if b.Access(path) == Write {
		b.Rules[path] = Read
	}
}

// allowWrites makes paths writable. It rejects a path that leaves the writable roots through a symlink in a writable
// directory, since an earlier command could have created that symlink.
func (b *builder) allowWrites(paths []string) {
	realPaths, links := make([]string, len(paths)), make([][]string, len(paths))
	for i, path := range paths {
		before := len(b.links)
		realPaths[i] = b.resolvePath(path)
		links[i] = b.links[before:]
	}
	mutableLinks := map[int]string{}
	for i, realPath := range realPaths {
		for _, link := range links[i] {
			if slices.ContainsFunc(realPaths, func(root string) bool { return isWithin(link, root) }) {
				mutableLinks[i] = link
			}
		}
		if mutableLinks[i] == "" && realPath != "/dev" && !isWithin(realPath, "/proc") {
			b.Rules[realPath] = Write
		}
	}
	for i, link := range mutableLinks {
		if b.Access(realPaths[i]) != Write {
			b.err = newUnavailableError("the writable root %s leads to %s through the link %s, which commands can change; "+
				"specify the real directory instead", paths[i], realPaths[i], link)
		}
	}
}

// applyProfileRules adds a profile's read and deny rules.
func (b *builder) applyProfileRules(paths services.PathRules) {
	for _, path := range paths.ReadOnly {
		b.Rules[b.resolvePath(path)] = Read
	}
	for _, entry := range paths.Deny {
		if dir, pattern, isPattern := services.SplitDenyPattern(entry); isPattern {
			b.denyMatches(dir, pattern)
		} else {
			b.Rules[b.resolvePath(entry)] = Deny
		}
	}
}

// protectLinks prevents a command from retargeting a symlink that leads to a rule's path.
func (b *builder) protectLinks() {
	for _, link := range b.links {
		b.makeReadOnly(link)
	}
}

// protectRoot protects the paths in a writable root that programs outside the sandbox execute or read as configuration.
func (b *builder) protectRoot(root string) {
	root = b.resolvePath(root)
	for _, name := range ProtectedNames {
		b.protectPath(filepath.Join(root, name))
	}
	b.protectExisting(filepath.Join(root, ProtectedIfPresent))
	b.protectHardLinks(root)
	for dir := range listAncestors(root) {
		if b.exists(filepath.Join(dir, ".git")) {
			b.protectRepository(dir)
		}
	}
	for _, path := range findNestedPaths(root) {
		if filepath.Base(path) != ".git" {
			b.protectPath(path)
			continue
		}
		b.protectRepository(filepath.Dir(path))
		b.protectHardLinks(filepath.Dir(path))
	}
}

// protectPath makes path read-only. It does nothing and returns false if path is explicitly writable.
func (b *builder) protectPath(path string) bool {
	path, _ = b.findPath(path)
	if path == "" {
		return true
	}
	if b.isExplicitlyWritable(path) {
		return false
	}
	b.makeReadOnly(path)
	return true
}

// isExplicitlyWritable reports whether there is a write rule for exactly the real path, or for a .git directory that contains it.
func (b *builder) isExplicitlyWritable(path string) bool {
	rulePath := b.findRule(path)
	return b.Rules[rulePath] == Write && (rulePath == path || filepath.Base(rulePath) == ".git")
}

// protectExisting protects path only if it exists, so a command may create it.
func (b *builder) protectExisting(path string) {
	if b.exists(path) {
		b.protectPath(path)
	}
}

// protectFile is protectPath for a path whose readers require a file or no entry, which determines the type of its
// placeholder.
func (b *builder) protectFile(path string) {
	steps, exists := b.traceLinks(path)
	if b.protectPath(path) && !exists {
		for _, step := range steps { // a symlink may be another command's placeholder
			b.missingFiles[step] = true
		}
	}
}

// traceLinks returns the symlinks that are followed to resolve path, and then its real path.
func (b *builder) traceLinks(path string) (steps []string, exists bool) {
	linkCount := len(b.links)
	realPath, exists := b.findPath(path)
	return append(slices.Clone(b.links[linkCount:]), realPath), exists
}

// hidePath denies a real path by default: a rule of the profile for that path takes precedence. The workspace
// roots in it and the exceptions, which are relative to path, remain readable. It reports whether it added the rule.
func (b *builder) hidePath(path string, exceptions ...string) bool {
	if _, hasRule := b.Rules[path]; hasRule || b.Access(path) == Deny {
		return false
	}
	b.Rules[path] = Deny
	for _, root := range b.workspaceRoots {
		b.revealPath(root, path)
	}
	for _, exception := range exceptions {
		b.revealPath(filepath.Join(path, exception), path)
	}
	return true
}

// revealPath makes an existing path, and the symlinks that lead to it, readable where only the rule for hiddenDir denies them.
func (b *builder) revealPath(path, hiddenDir string) {
	steps, exists := b.traceLinks(path)
	for _, step := range steps {
		if exists && step != hiddenDir && b.findRule(step) == hiddenDir {
			b.Rules[step] = Read
		}
	}
}

// findRule returns the path of the rule that applies to a real path.
func (l *Layout) findRule(path string) string {
	for dir := range listAncestors(path) {
		if _, hasRule := l.Rules[dir]; hasRule {
			return dir
		}
	}
	return ""
}

// listAncestors yields a clean absolute path, then each directory above it.
func listAncestors(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for yield(path) && path != filepath.Dir(path) {
			path = filepath.Dir(path)
		}
	}
}

// readGitPointer returns the path that follows prefix in git's one-line file dir/name, or "".
func readGitPointer(dir, name, prefix string) string {
	file, err := os.OpenFile(dir+"/"+name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	line, _ := io.ReadAll(io.LimitReader(file, 4096)) // unreadable to git too
	path, ok := strings.CutPrefix(strings.TrimSpace(string(line)), prefix)
	switch {
	case !ok || path == "":
		return ""
	case filepath.IsAbs(path):
		return path
	}
	return dir + "/" + path
}
