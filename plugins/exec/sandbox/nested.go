package sandbox

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"spindle/internal/filecache"
	"spindle/internal/ignore"
)

const (
	maxWalkedDirs = 20_000 // the walk is breadth-first, so it omits the deepest directories
	maxIndexCount = 16     // each may have an inotify instance, of which a user has 128

	// A tree of up to smallTreeDirs directories is walked for every command.
	smallTreeDirs = 48

	// A larger tree is walked after a reported change, and at these intervals.
	// The monitor misses edits of .gitignore, and changes by another machine.
	monitoredWalkInterval   = time.Minute
	unmonitoredWalkInterval = 2 * time.Second
)

// skippedDirNames hold dependencies and caches, whose checkouts the tools must be able to replace.
var skippedDirNames = []string{"node_modules", ".cache"}

// nestedIndex has the paths below one root whose name is in [ProtectedNames].
type nestedIndex struct {
	root   string
	usedAt time.Time // guarded by nestedIndexes.mu

	mu            sync.Mutex
	paths         map[string]bool
	rootInfo      os.FileInfo
	dirCount      int
	walkedAt      time.Time
	monitor       *dirMonitor // nil for a small tree, and after cannotMonitor is set
	cannotMonitor bool
}

var nestedIndexes = struct {
	mu     sync.Mutex
	byRoot map[string]*nestedIndex
}{byRoot: map[string]*nestedIndex{}}

// findNestedPaths returns the existing .git, .codex and .agents entries in the subdirectories of root.
func findNestedPaths(root string) []string {
	index := getNestedIndex(root)
	index.mu.Lock()
	defer index.mu.Unlock()
	if index.isStale() {
		index.walk()
	}
	if index.dirCount > smallTreeDirs && index.monitor == nil && !index.cannotMonitor {
		index.monitor = newDirMonitor()
		index.cannotMonitor = index.monitor == nil
		index.walk()
	}
	// Only deletion removes a path: a command could otherwise expose it by editing .gitignore.
	maps.DeleteFunc(index.paths, func(path string, _ bool) bool {
		_, err := os.Lstat(path)
		return filecache.Missing(err)
	})
	return slices.Sorted(maps.Keys(index.paths))
}

func getNestedIndex(root string) *nestedIndex {
	nestedIndexes.mu.Lock()
	defer nestedIndexes.mu.Unlock()
	index := nestedIndexes.byRoot[root]
	if index == nil {
		if len(nestedIndexes.byRoot) >= maxIndexCount {
			indexes := slices.Collect(maps.Values(nestedIndexes.byRoot))
			oldest := slices.MinFunc(indexes, func(a, b *nestedIndex) int { return a.usedAt.Compare(b.usedAt) })
			delete(nestedIndexes.byRoot, oldest.root)
			go func() {
				oldest.mu.Lock()
				defer oldest.mu.Unlock()
				oldest.stopMonitor()
			}()
		}
		index = &nestedIndex{root: root, paths: map[string]bool{}}
		nestedIndexes.byRoot[root] = index
	}
	index.usedAt = time.Now()
	return index
}

func (x *nestedIndex) stopMonitor() {
	if x.monitor != nil {
		x.monitor.close()
	}
	x.monitor, x.cannotMonitor = nil, true
}

func (x *nestedIndex) isStale() bool {
	previousInfo := x.rootInfo
	x.rootInfo, _ = os.Stat(x.root) // nil differs from every file
	hasChanges := x.monitor != nil && x.monitor.drainChanges()
	switch {
	case hasChanges || x.dirCount <= smallTreeDirs || !os.SameFile(previousInfo, x.rootInfo):
		return true
	case x.monitor == nil:
		return time.Since(x.walkedAt) > unmonitoredWalkInterval
	}
	return time.Since(x.walkedAt) > monitoredWalkInterval
}

// pendingDir is a directory in the queue of a walk.
type pendingDir struct {
	path        string // ends with a slash
	ignoreRules *ignore.Rules
	isIgnored   bool
}

func (x *nestedIndex) walk() {
	rootDir := strings.TrimSuffix(x.root, "/") + "/"
	queue := []pendingDir{{path: rootDir}}
	x.walkedAt = time.Now()
	for x.dirCount = 0; x.dirCount < min(len(queue), maxWalkedDirs); x.dirCount++ {
		dir := queue[x.dirCount]
		if x.monitor != nil && !x.monitor.add(dir.path) { // before the read, so that no change is missed
			x.stopMonitor()
		}
		if dir.isIgnored {
			// A repository is often ignored by the one around it.
			if _, err := os.Lstat(dir.path + ".git"); err != nil {
				continue
			}
		}
		listing := readListing(dir.path)
		for _, name := range listing.protectedNames {
			if dir.path != rootDir {
				x.paths[dir.path+name] = true
			}
			if name == ".git" {
				dir.ignoreRules = nil
			}
		}
		ignoreRules := dir.ignoreRules.Push(dir.path, listing.ignoreText, false)
		for _, name := range listing.dirNames[:min(len(listing.dirNames), maxWalkedDirs-len(queue))] {
			isIgnored, _ := ignoreRules.Match(dir.path+name, true)
			queue = append(queue, pendingDir{path: dir.path + name + "/", ignoreRules: ignoreRules, isIgnored: isIgnored})
		}
	}
}

// dirListing is what a walk needs of one directory.
type dirListing struct {
	dirNames, protectedNames []string
	ignoreText               string
}

var listingCache filecache.Cache[string, dirListing]

func readListing(dir string) dirListing {
	name := filepath.Base(dir)
	if name == ".git" || slices.Contains(skippedDirNames, name) || slices.Contains([]string{"/proc/", "/sys/", "/dev/"}, dir) {
		return dirListing{}
	}
	return listingCache.Get(nil, dir, func(reads *filecache.Reads) (listing dirListing) {
		entries, _ := reads.Dir(dir) // an unreadable directory is retried by the next walk
		for _, entry := range entries {
			switch name := entry.Name(); {
			case name == "CACHEDIR.TAG":
				return dirListing{}
			case name == ".gitignore":
				text, _ := reads.Text(dir + name) // an unreadable file ignores nothing
				listing.ignoreText = string(text)
			case slices.Contains(ProtectedNames, name):
				listing.protectedNames = append(listing.protectedNames, name)
			case entry.IsDir() && !slices.Contains(skippedDirNames, name):
				listing.dirNames = append(listing.dirNames, name)
			}
		}
		return listing
	})
}
