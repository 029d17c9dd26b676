package extension

import (
	"context"
	"slices"
	"sync"
	"time"

	"spindle/internal/filewatch"
	"spindle/plugins/extension/skill"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const (
	watchedRootsStateKey = "watchedRoots"
	watchDebounce        = 200 * time.Millisecond

	// maxWatches limits the watched roots. The least recently used root is evicted.
	maxWatches = 256
)

// skillWatcher triggers skills/changed notifications. No response depends on it.
type skillWatcher struct {
	mu        sync.Mutex
	roots     []string // least recently used first
	stopFuncs map[string]func()

	// lastCwd avoids resolving the config again for consecutive threads in one directory. It needs no lock: only sdk.Watch
	// handlers use it, and they run one at a time.
	lastCwd string
}

// watchRoots watches each root that is not in a bundle. Bundles change only through requests, which send their own
// notification.
func (svc *service) watchRoots(roots []skill.Root) {
	var dirs []string
	for _, root := range roots {
		if root.BundleID == "" {
			dirs = append(dirs, root.Dir)
		}
	}
	svc.watchDirs(dirs)
}

func (svc *service) watchDirs(dirs []string) {
	w := &svc.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	hasAdded := false
	for _, dir := range dirs {
		if w.stopFuncs[dir] == nil {
			stop, err := filewatch.Watch(dir, filewatch.Options{Window: watchDebounce, Recursive: true}, func([]string) {
				svc.notifySkillsChanged()
			})
			if err != nil {
				svc.Log().Warn("cannot watch for changed skills", "path", dir, "error", err)
				stop = func() {}
			}
			w.stopFuncs[dir], hasAdded = stop, true
		}
		w.roots = append(slices.DeleteFunc(w.roots, func(root string) bool { return root == dir }), dir)
		if len(w.roots) > maxWatches {
			w.removeWatch(w.roots[0])
		}
	}
	if hasAdded {
		svc.getRootsState().Save(watchedRootsStateKey, w.roots)
	}
}

func (svc *service) unwatchDirs(dirs []string) {
	svc.watcher.mu.Lock()
	defer svc.watcher.mu.Unlock()
	for _, dir := range dirs {
		svc.watcher.removeWatch(dir)
	}
	svc.getRootsState().Save(watchedRootsStateKey, svc.watcher.roots)
}

func (w *skillWatcher) removeWatch(dir string) {
	if index := slices.Index(w.roots, dir); index >= 0 {
		w.stopFuncs[dir]()
		delete(w.stopFuncs, dir)
		w.roots = slices.Delete(w.roots, index, index+1)
	}
}

func (svc *service) watchThread(ctx context.Context, started protocol.ThreadStartedNotification) {
	if cwd := started.Thread.Cwd; cwd != svc.watcher.lastCwd {
		s, err := svc.resolveScope(ctx, cwd)
		if err == nil { // an invalid config is ignored here, because turn/start reports it
			svc.watcher.lastCwd = cwd
			svc.watchRoots(svc.listSkillRoots(s, activeBundles{}))
		}
	}
}

func (svc *service) notifySkillsChanged() {
	sdk.Notify(svc.Plugin, sdk.ToAll, protocol.SkillsChangedEvent, protocol.SkillsChangedNotification{})
}
