package fs_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func (w workspace) startWatch(peer sdktest.Peer, id, name string) {
	w.t.Helper()
	assert.Equal(w.t, "watched path",
		sdktest.Call(peer, protocol.FsWatch, protocol.FsWatchParams{WatchID: id, Path: w.joinWorkPath(name)}).Path, w.joinWorkPath(name))
}

func (w workspace) awaitChange(peer sdktest.Peer, id, name string) []string {
	w.t.Helper()
	return sdktest.Await(peer, protocol.FsChangedEvent, func(n protocol.FsChangedNotification) bool {
		return n.WatchID == id && slices.Contains(n.ChangedPaths, w.joinWorkPath(name))
	}).ChangedPaths
}

func TestWatch_ReportsDirectEntries(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, "mkdir -p real/sub; ln -s real link")
	w.startWatch(w, "w", "link")
	sdktest.CallErrorKind(w, protocol.FsWatch, protocol.FsWatchParams{WatchID: "w", Path: w.Work}, "watchExists",
		"watchId already exists: w")
	w.runShell("touch beside real/sub/deep real/b real/a real/b")
	w.writeFile("real/z", "its temporary file is not reported")
	w.awaitChange(w, "w", "link/z")
	var all []string
	for _, n := range sdktest.Notifications(w, protocol.FsChangedEvent) {
		assert.Equal(t, "changed paths", n.ChangedPaths, slices.Compact(slices.Sorted(slices.Values(n.ChangedPaths))))
		all = append(all, n.ChangedPaths...)
	}
	slices.Sort(all)
	assert.Equal(t, "changed paths", slices.Compact(all), []string{
		w.joinWorkPath("link/a"), w.joinWorkPath("link/b"), w.joinWorkPath("link/z"),
	})
}

func TestWatch_FollowsPath(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, "")
	w.startWatch(w, "w", "a/b/c")
	for _, step := range [][2]string{
		{"mkdir -p a/b/c", "a/b/c"},
		{"touch a/b/c/1", "a/b/c/1"},
		{"mv a/b a/old", "a/b/c"},
		{"mkdir other; ln -s ../other a/b; mv a/old/c other/", "a/b/c"},
		{"touch other/c/2", "a/b/c/2"},
	} {
		w.runShell(step[0])
		w.awaitChange(w, "w", step[1])
	}
}

func TestWatch_SurvivesFileReplacement(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, "mkdir d; touch d/f; ln -s d/f link")
	w.startWatch(w, "w", "link")
	for _, step := range []string{"touch new; mv new d/f", "echo more >> d/f", "rm d/f", ": > d/f"} {
		w.runShell(step)
		assert.Equal(t, "changed paths", w.awaitChange(w, "w", "link"), []string{w.joinWorkPath("link")})
	}
}

func TestWatch_IsPerConnection(t *testing.T) {
	w := newWorkspace(t, sdktest.Listen, "mkdir d")
	other := w.Connect(sdktest.Options{})
	w.startWatch(w, "w", "d")
	w.startWatch(other, "w", "d")
	for range 2 {
		sdktest.Call(other, protocol.FsUnwatch, protocol.FsUnwatchParams{WatchID: "w"})
	}
	for _, name := range []string{"d/1", "d/2"} {
		w.runShell("touch " + name)
		w.awaitChange(w, "w", name)
	}
	assert.Equal(t, "notification count", len(sdktest.Notifications(other, protocol.FsChangedEvent)), 0)
}

func TestWatch_SurvivesPluginRestartUntilDisconnect(t *testing.T) {
	w := newWorkspace(t, sdktest.Listen, "mkdir d ended")
	subscriber := w.Connect(sdktest.Options{})
	w.startWatch(subscriber, "w", "d")
	w.startWatch(subscriber, "ended", "ended")
	sdktest.Call(subscriber, protocol.FsUnwatch, protocol.FsUnwatchParams{WatchID: "ended"})
	for _, name := range []string{"d/1", "d/2"} {
		w.KillPlugin("fs")
		w.awaitChange(subscriber, "w", "d") // reported after each restart
		w.runShell("touch " + name)
		w.awaitChange(subscriber, "w", name)
	}
	sdktest.CallErrorKind(subscriber, protocol.FsWatch, protocol.FsWatchParams{WatchID: "w", Path: w.Work}, "watchExists", "already exists")
	w.startWatch(subscriber, "ended", "ended")

	if runtime.GOOS == "linux" {
		pid := w.PluginPID("fs")
		assert.Equal(t, "inotify watch count", countInotifyWatches(pid), 3)
		subscriber.Close()
		sdktest.WaitUntil(t, "the watches to end", func() bool { return countInotifyWatches(pid) == 0 })
	}
}

func countInotifyWatches(pid int) (count int) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	for _, file := range files {
		info, _ := os.ReadFile(file)
		count += strings.Count(string(info), "inotify wd:")
	}
	return count
}
