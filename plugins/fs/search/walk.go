package search

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"spindle/internal/ignore"
)

// These limits end a walk in which symlinks multiply the number of paths.
const (
	maxEntries = 20_000_000
	maxLinks   = 200_000
)

type root struct {
	name string // as specified by the client
	dir  string
}

// pendingDir is a directory that has not been read yet. Its paths, like a root's, are absolute and end with a slash.
type pendingDir struct {
	root        *root
	dir         string   // with symlinks unresolved
	realPath    string   // with symlinks resolved
	linkSources []string // the real paths of the directories in which the walk followed a symlink
	filter      ignore.Filter
}

// walk distributes the directories of one search among its workers.
type walk struct {
	cache                 *listingCache
	entryCount, linkCount atomic.Int64

	mu            sync.Mutex
	changed       *sync.Cond
	pending       []pendingDir // a stack, so its size is bounded by depth times width
	activeWorkers int
}

func newWalk(roots []pendingDir) *walk {
	w := &walk{pending: roots, cache: getListingCache()}
	w.changed = sync.NewCond(&w.mu)
	return w
}

// runWorker reads directories until none is left or the walk has visited entryLimit entries.
func (w *walk) runWorker(ctx context.Context, fail context.CancelCauseFunc, r *ranking, entryLimit int64) (finished bool) {
	v := visitor{walk: w, ranking: r, linkTargets: map[string]string{}}
	for w.entryCount.Load() < entryLimit {
		next, ok := w.popDir()
		if !ok {
			return true
		}
		v.subdirs = v.subdirs[:0]
		if ctx.Err() == nil {
			if err := v.visit(ctx, next); err != nil {
				fail(err)
			}
		}
		w.finishDir(v.subdirs)
	}
	return false
}

// popDir returns the next directory. If none is pending, it waits while another worker may still add one.
func (w *walk) popDir() (next pendingDir, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.pending) == 0 && w.activeWorkers > 0 {
		w.changed.Wait()
	}
	if len(w.pending) == 0 {
		return next, false
	}
	w.activeWorkers++
	next, w.pending = w.pending[len(w.pending)-1], w.pending[:len(w.pending)-1]
	return next, true
}

func (w *walk) finishDir(subdirs []pendingDir) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.activeWorkers--
	w.pending = append(w.pending, subdirs...)
	w.changed.Broadcast()
}

// visitor is the state of one worker, with buffers that it reuses for each directory.
type visitor struct {
	walk    *walk
	ranking *ranking
	scratch listing
	path    []byte
	subdirs []pendingDir

	// linkTargets caches symlinks to directories, since a walk can reach one symlink by many paths.
	linkTargets map[string]string
}

func (v *visitor) visit(ctx context.Context, directory pendingDir) (err error) {
	entries := v.walk.cache.list(directory.realPath, &v.scratch)
	var ruleFiles ignore.RuleFiles
	var entryCount int64
	for name := range entries.all() {
		ruleFiles.Record(name)
		entryCount++
	}
	totalEntryCount := v.walk.entryCount.Add(entryCount)
	if totalEntryCount > maxEntries || v.walk.linkCount.Load() > maxLinks {
		return fmt.Errorf("%w: the roots contain more than %d entries or %d links to directories", ErrLimit, maxEntries, maxLinks)
	}
	directory.filter, err = directory.filter.EnterDir(ctx, directory.dir, ruleFiles)
	if err != nil {
		return err
	}
	v.path = append(v.path[:0], directory.dir...)
	for name, kind := range entries.all() {
		v.path = append(v.path[:len(directory.dir)], name...)
		v.visitEntry(&directory, name, kind)
	}
	return nil
}

// visitEntry ranks one entry, and queues it if it is a directory. For a file it checks the ignore rules last, since few
// files match the query.
func (v *visitor) visitEntry(parent *pendingDir, name []byte, kind byte) {
	if string(name) == ".git" {
		return
	}
	isDir, linkTarget := kind == unix.DT_DIR, ""
	if kind == unix.DT_LNK || kind == unix.DT_UNKNOWN {
		var ok bool
		linkTarget, ok = v.resolveEntry(parent, string(name))
		if !ok {
			return
		}
		isDir = linkTarget != ""
	}
	// A name that is not UTF-8 cannot be represented in a JSON message.
	isIncluded := func() bool { return utf8.Valid(name) && !parent.filter.IsIgnored(v.path, isDir) }
	if isDir {
		if !isIncluded() {
			return
		}
		next := pendingDir{
			root: parent.root, dir: string(v.path) + "/", realPath: parent.realPath + string(name) + "/", linkSources: parent.linkSources,
			filter: parent.filter,
		}
		if linkTarget != "" && linkTarget != next.realPath {
			next.realPath, next.linkSources = linkTarget, append(slices.Clip(parent.linkSources), parent.realPath)
			v.walk.linkCount.Add(1)
		}
		v.subdirs = append(v.subdirs, next)
	}
	path := v.path[len(parent.root.dir):]
	score, ok := v.ranking.score(path, name, isDir)
	if ok && (isDir || isIncluded()) {
		v.ranking.add(match{root: parent.root, path: string(path), isDir: isDir, score: score})
	}
}

// resolveEntry returns the real path of an entry that resolves to a directory, and "" for a file. It returns false for a
// dangling symlink, a target inside a .git, and a cycle.
func (v *visitor) resolveEntry(parent *pendingDir, name string) (dir string, ok bool) {
	path := parent.realPath + name
	dir, isCached := v.linkTargets[path]
	if !isCached {
		var err error
		dir, err = resolveDir(path)
		if err != nil || isInGitDirectory(dir) {
			return "", false
		}
		info, err := os.Stat(path)
		if err != nil || !info.IsDir() {
			return "", err == nil
		}
		v.linkTargets[path] = dir
	}
	isBelowTarget := func(visited string) bool { return strings.HasPrefix(visited, dir) }
	return dir, !isBelowTarget(parent.realPath) && !slices.ContainsFunc(parent.linkSources, isBelowTarget)
}

// isInGitDirectory reports whether dir, which ends in a slash, is a .git directory or is below one.
func isInGitDirectory(dir string) bool { return strings.Contains(dir, "/.git/") }

func resolveDir(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	return strings.TrimSuffix(resolved, "/") + "/", err
}
