// Package filewatch reports changes to files and directories in batches. All watches of a process share one fsnotify
// watcher.
package filewatch

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"

	"spindle/internal/fileio"
	"spindle/internal/panics"
)

// Options configure a watch.
type Options struct {
	// Window is the time from a batch's first change to its report.
	Window time.Duration
	// Recursive includes subdirectories, also through symbolic links, except hidden ones. At most 4,096 directories are
	// watched, in breadth-first order.
	Recursive bool
}

// registry holds the process's watcher. Its mutex also guards the mutable fields of every watch.
var registry struct {
	sync.Mutex
	watcher *fsnotify.Watcher
	watches map[string]map[*watch]bool // by the resolved path of each watched directory
}

type watch struct {
	path    string
	options Options
	report  func([]string)

	reportMu sync.Mutex // serializes calls of report

	layout           layout
	changed          map[string]bool
	isLayoutStale    bool // an event may have changed the layout
	isFlushScheduled bool
	stopped          bool
}

// Watch calls report with the sorted paths that changed: path itself, or its entries. path must be absolute. It need
// not exist, may be replaced, and may contain symbolic links; reported paths start with path as given. Calls of report
// are serialized on another goroutine, and one that is in progress can outlast stop.
func Watch(path string, options Options, report func(changed []string)) (stop func(), err error) {
	w := &watch{path: path, options: options, report: report, changed: map[string]bool{}}
	if err := w.refreshWatches(); err != nil {
		w.stop()
		return nil, classifyError(err)
	}
	return w.stop, nil
}

func (w *watch) stop() {
	registry.Lock()
	defer registry.Unlock()
	w.stopped = true
	w.removeUnusedWatches(layout{})
	w.layout = layout{}
}

// refreshWatches watches the directories of the current layout. It scans again afterwards, because a change made before
// the watches were added produces no event.
func (w *watch) refreshWatches() error {
	scanned := scanLayout(w.path, w.options.Recursive)
	err := w.applyLayout(scanned)
	if !scanned.equal(scanLayout(w.path, w.options.Recursive)) {
		registry.Lock()
		defer registry.Unlock()
		w.isLayoutStale = true
		w.scheduleFlush()
	}
	return err
}

func (w *watch) applyLayout(next layout) error {
	registry.Lock()
	defer registry.Unlock()
	if w.stopped {
		return nil
	}
	if registry.watcher == nil {
		watcher, err := fsnotify.NewWatcher()
		if err != nil {
			return err
		}
		registry.watcher, registry.watches = watcher, map[string]map[*watch]bool{}
		go dispatchEvents(watcher)
	}
	w.removeUnusedWatches(next) // first, or fsnotify would report a renamed directory under its old name
	w.layout = next
	var addErr error
	for dir := range next.dirs {
		if registry.watches[dir] == nil {
			registry.watches[dir] = map[*watch]bool{}
		}
		registry.watches[dir][w] = true
		err := registry.watcher.Add(dir) // even if already watched: the directory may have been replaced
		isMissing := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
		isOptional := errors.Is(err, fs.ErrPermission) && dir != next.requiredDir
		if err != nil && !isMissing && !isOptional {
			addErr = err
		}
	}
	return addErr
}

// removeUnusedWatches stops watching the directories that are not in next.
func (w *watch) removeUnusedWatches(next layout) {
	for dir := range w.layout.dirs {
		if _, isUsed := next.dirs[dir]; isUsed {
			continue
		}
		delete(registry.watches[dir], w)
		if len(registry.watches[dir]) == 0 {
			delete(registry.watches, dir)
			_ = registry.watcher.Remove(dir) // fails if the directory was deleted
		}
	}
}

func dispatchEvents(watcher *fsnotify.Watcher) {
	// Errors are read on their own goroutine: fsnotify sends one while it holds the lock that Add needs.
	go func() {
		for range watcher.Errors {
			go markAllChanged()
		}
	}()
	for event := range watcher.Events {
		if fileio.IsTemporary(event.Name) {
			continue
		}
		event.Name = filepath.Clean(event.Name)
		registry.Lock()
		for _, dir := range []string{filepath.Dir(event.Name), event.Name} {
			for w := range registry.watches[dir] {
				w.handleEvent(event)
			}
		}
		registry.Unlock()
	}
}

// markAllChanged reports every watched path as changed, because events may have been lost.
func markAllChanged() {
	registry.Lock()
	defer registry.Unlock()
	for _, watches := range registry.watches {
		for w := range watches {
			w.changed[w.path], w.isLayoutStale = true, true
			w.scheduleFlush()
		}
	}
}

func (w *watch) handleEvent(event fsnotify.Event) {
	reportedDir := w.layout.dirs[filepath.Dir(event.Name)]
	switch {
	case event.Name == w.layout.target:
		w.changed[w.path] = true
	case reportedDir != "":
		w.changed[filepath.Join(reportedDir, filepath.Base(event.Name))] = true
	}
	if event.Has(fsnotify.Create | fsnotify.Remove | fsnotify.Rename) {
		_, isWatchedDir := w.layout.dirs[event.Name]
		w.isLayoutStale = w.isLayoutStale || isWatchedDir || w.layout.pathEntries[event.Name] || reportedDir != "" && w.options.Recursive
	}
	if w.isLayoutStale || len(w.changed) > 0 {
		w.scheduleFlush()
	}
}

func (w *watch) scheduleFlush() {
	if !w.isFlushScheduled {
		w.isFlushScheduled = true
		time.AfterFunc(w.options.Window, func() { panics.Log(w.flush) })
	}
}

func (w *watch) flush() {
	w.reportMu.Lock()
	defer w.reportMu.Unlock()
	registry.Lock()
	changed, isLayoutStale, oldLayout := w.changed, w.isLayoutStale, w.layout
	w.changed, w.isLayoutStale, w.isFlushScheduled = map[string]bool{}, false, false
	registry.Unlock()

	// If a watch cannot be added, as at the inotify limit, report the path itself as changed.
	refreshFailed := isLayoutStale && w.refreshWatches() != nil
	registry.Lock()
	stopped, newLayout := w.stopped, w.layout
	registry.Unlock()
	if refreshFailed || !oldLayout.hasSameTarget(newLayout) {
		changed[w.path] = true
	}
	for dir, reportedDir := range newLayout.dirs {
		if reportedDir != "" && oldLayout.dirs[dir] != reportedDir {
			changed[reportedDir] = true
		}
	}
	if !stopped && len(changed) > 0 {
		w.report(slices.Sorted(maps.Keys(changed)))
	}
}
