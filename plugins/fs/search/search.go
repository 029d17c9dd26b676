// Package search finds files by a fuzzy query. It has no index: every search walks the directories, in parallel for a large
// tree, and retains only its best matches.
package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"spindle/internal/ignore"
	"spindle/internal/tuning"
	"spindle/sdk/protocol"
)

const (
	maxResults    = 50
	maxQueryBytes = 4096
	maxWorkers    = 8

	// singleWorkerEntries is the number of entries that one worker reads in less time than starting more workers takes.
	singleWorkerEntries = 500
)

// ErrLimit is the cause when a query or a tree is too large.
var ErrLimit = errors.New("fuzzy file search exceeded a limit")

// Find returns the best matches below roots, by descending score and then by path.
func Find(ctx context.Context, text string, roots []string) ([]protocol.FuzzyFileSearchResult, error) {
	if len(text) > maxQueryBytes {
		return nil, fmt.Errorf("%w: the query is longer than %d bytes", ErrLimit, maxQueryBytes)
	}
	if text == "" {
		return nil, nil
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	dirs, err := resolveRoots(ctx, roots)
	if err != nil {
		return nil, err
	}
	q, tree := parseQuery(text), newWalk(dirs)
	best := newRanking(q)
	isFinished := tree.runWorker(ctx, fail, best, singleWorkerEntries)
	if !isFinished {
		tree.runParallel(ctx, fail, best)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return buildResults(best), nil
}

// runParallel walks the remaining directories with one worker per core, and merges their matches into best.
func (w *walk) runParallel(ctx context.Context, fail context.CancelCauseFunc, best *ranking) {
	procCount, restoreProcs := tuning.RaiseProcs()
	defer restoreProcs()
	workerRankings := make([]*ranking, min(procCount, maxWorkers)-1)
	var workers sync.WaitGroup
	for i := range workerRankings {
		workerRankings[i] = newRanking(best.query)
		workers.Go(func() { w.runWorker(ctx, fail, workerRankings[i], math.MaxInt64) })
	}
	w.runWorker(ctx, fail, best, math.MaxInt64)
	workers.Wait()
	for _, workerRanking := range workerRankings {
		for _, m := range workerRanking.best {
			best.add(m)
		}
	}
}

// resolveRoots omits a root that is missing, is inside a .git, or resolves to the same directory as an earlier root.
func resolveRoots(ctx context.Context, roots []string) (dirs []pendingDir, err error) {
	seen := map[string]bool{}
	for _, name := range roots {
		dir, err := filepath.Abs(name)
		if err == nil {
			dir, err = resolveDir(dir)
		}
		if err != nil || name == "" || seen[dir] || isInGitDirectory(dir) {
			continue
		}
		seen[dir] = true
		ancestorFilter, err := ignore.LoadAncestorFilter(ctx, dir)
		if err != nil {
			return nil, err
		}
		dirs = append(dirs, pendingDir{root: &root{name: name, dir: dir}, dir: dir, realPath: dir, filter: ancestorFilter})
	}
	return dirs, nil
}

func buildResults(r *ranking) (files []protocol.FuzzyFileSearchResult) {
	slices.SortFunc(r.best, func(a, b match) int {
		return cmp.Or(b.score-a.score, strings.Compare(a.path, b.path), strings.Compare(a.root.name, b.root.name))
	})
	for _, m := range r.best {
		kind := protocol.FuzzyFileSearchMatchTypeFile
		if m.isDir {
			kind = protocol.FuzzyFileSearchMatchTypeDirectory
		}
		files = append(files, protocol.FuzzyFileSearchResult{
			Root: m.root.name, Path: m.path, FileName: filepath.Base(m.path), MatchType: kind,
			Score: int64(m.score), Indices: r.findMatchIndices(m.path),
		})
	}
	return files
}
