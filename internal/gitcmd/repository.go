package gitcmd

import (
	"bytes"
	"context"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"spindle/internal/fileio"
)

// Repository is a working tree and its git directories.
type Repository struct {
	Root      string // the top of the working tree
	GitDir    string // has HEAD and the index
	CommonDir string // has refs and config; it differs from GitDir in a linked worktree
}

// Info describes a checkout. A field that does not apply is empty.
type Info struct{ Root, Branch, SHA, Origin string }

// Describe returns the state of the repository that contains dir, if there is one.
// It reads git's files, and starts git only for formats that it cannot parse.
func Describe(ctx context.Context, dir string) (Info, bool) {
	repository, ok := Find(dir)
	if !ok {
		return Info{}, false
	}
	branch, sha := repository.Head(ctx)
	return Info{Root: repository.Root, Branch: branch, SHA: sha, Origin: repository.Origin(ctx)}, true
}

// Find returns the repository that contains dir, an absolute path. Root is a prefix of dir with symbolic links
// unresolved, unless a link outside the working tree points below its root.
func Find(dir string) (Repository, bool) {
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return Repository{}, false
	}
	for root := resolved; ; root = filepath.Dir(root) {
		if repository, ok := Open(root); ok {
			repository.Root = findUnresolvedRoot(filepath.Clean(dir), resolved, root)
			return repository, true
		}
		if root == filepath.Dir(root) {
			return Repository{}, false
		}
	}
}

// findUnresolvedRoot returns the ancestor of dir that resolves to root, or root if there is none.
func findUnresolvedRoot(dir, resolved, root string) string {
	if dir == resolved {
		return root
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if resolvedDir, _ := filepath.EvalSymlinks(dir); resolvedDir == root {
			return dir
		}
	}
	return root
}

// Open returns the repository whose working tree has exactly this root.
func Open(root string) (Repository, bool) {
	gitDir := filepath.Join(root, ".git")
	if linkedGitDir, ok := strings.CutPrefix(readTrimmedFile(gitDir), "gitdir: "); ok {
		gitDir = fileio.MakeAbsolute(root, linkedGitDir)
	}
	if _, err := os.Lstat(filepath.Join(gitDir, "HEAD")); err != nil {
		return Repository{}, false
	}
	commonDir := fileio.MakeAbsolute(gitDir, readTrimmedFile(filepath.Join(gitDir, "commondir")))
	return Repository{Root: root, GitDir: gitDir, CommonDir: commonDir}, true
}

// Head returns the branch, which is empty if HEAD is detached, and the commit, which is empty in a branch without
// commits.
func (r Repository) Head(ctx context.Context) (branch, sha string) {
	value := readTrimmedFile(filepath.Join(r.GitDir, "HEAD"))
	ref, symbolic := strings.CutPrefix(value, "ref: ")
	if !symbolic && isSHA(value) {
		return "", value
	}
	if branch, ok := strings.CutPrefix(ref, "refs/heads/"); ok && branch != ".invalid" && filepath.IsLocal(branch) {
		value = r.readRef(ref)
		if value == "" || isSHA(value) {
			return branch, value
		}
	}
	// A reftable store, or a branch that is a symbolic ref.
	ref, _ = Line(ctx, r.Root, "symbolic-ref", "--quiet", "HEAD")
	sha, _ = Line(ctx, r.Root, "rev-parse", "--quiet", "--verify", "HEAD")
	return strings.TrimPrefix(ref, "refs/heads/"), sha
}

func (r Repository) readRef(ref string) string {
	if looseRef := readTrimmedFile(filepath.Join(r.CommonDir, ref)); looseRef != "" {
		return looseRef
	}
	before, _, found := bytes.Cut(readFileOrNil(filepath.Join(r.CommonDir, "packed-refs")), []byte(" "+ref+"\n"))
	if !found {
		return ""
	}
	return string(before[bytes.LastIndexByte(before, '\n')+1:])
}

// Origin returns the address of the remote "origin", without credentials.
func (r Repository) Origin(ctx context.Context) string {
	config, _ := fileio.DecodeText(readFileOrNil(filepath.Join(r.CommonDir, "config")))
	origin, ok := parseOriginURL(string(config))
	if !ok {
		urls, _ := Line(ctx, r.Root, "config", "--get-all", "remote.origin.url")
		origin, _, _ = strings.Cut(urls, "\n")
	}
	return WithoutCredentials(origin)
}

// parseOriginURL parses a config file in the form that git writes. ok is false if it has an include, quoting or other
// syntax that only git can interpret.
func parseOriginURL(config string) (origin string, ok bool) {
	inOrigin := false
	for line := range strings.Lines(config) {
		line = strings.TrimSpace(line)
		lowerLine := strings.ToLower(line)
		key, value, _ := strings.Cut(line, "=")
		switch {
		case strings.HasPrefix(line, "["):
			inOrigin = line == `[remote "origin"]`
			isNonCanonical := strings.HasPrefix(lowerLine, "[remote") && strings.Contains(lowerLine, "origin") && !inOrigin
			if isNonCanonical || strings.HasPrefix(lowerLine, "[include") {
				return "", false
			}
		case inOrigin && strings.EqualFold(strings.TrimSpace(key), "url"):
			return strings.TrimSpace(value), !strings.ContainsAny(value, `"\#;`)
		}
	}
	return "", true
}

// WithoutCredentials removes the password or token from a remote's address. It
// keeps an ssh user name, which is no secret.
func WithoutCredentials(address string) string {
	scheme, rest, ok := strings.Cut(address, "://")
	atIndex := strings.LastIndexByte(rest, '@')
	if !ok || atIndex < 0 {
		return address
	}
	if parsed, err := url.Parse(address); err == nil {
		if parsed.User == nil {
			return address
		}
		authority, _, _ := strings.Cut(rest, "/")
		atIndex = strings.LastIndexByte(authority, '@')
	}
	if user, _, _ := strings.Cut(rest[:atIndex], ":"); strings.Contains(scheme, "ssh") {
		return scheme + "://" + user + rest[atIndex:]
	}
	return scheme + "://" + rest[atIndex+1:]
}

func isSHA(text string) bool {
	return (len(text) == 40 || len(text) == 64) && strings.Trim(text, "0123456789abcdef") == ""
}

// readFileOrNil returns nil for a missing file, and for a special file such as a FIFO, which could block.
func readFileOrNil(path string) []byte {
	data, _ := fileio.ReadRegular(path, 1<<30)
	return data
}

func readTrimmedFile(path string) string { return string(bytes.TrimSpace(readFileOrNil(path))) }
