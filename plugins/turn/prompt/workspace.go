package prompt

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"spindle/internal/gitcmd"
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/turnconfig"
)

const (
	maxListedEntries  = 40
	maxScannedEntries = 1000

	// statusWaitTimeout limits how long a turn waits for git status, and statusTimeout how long git may run.
	statusWaitTimeout = 50 * time.Millisecond
	statusTimeout     = 10 * time.Second
)

// Workspace describes the working directory of one thread. It is not safe for concurrent use.
type Workspace struct {
	turnID   string
	sections []history.Section // those of the turn turnID

	status *gitStatus // nil if it must be computed again
	isSlow bool       // a git status has exceeded statusWaitTimeout, so no turn waits for one again
}

// gitStatus is one run of git status.
type gitStatus struct {
	key     statusKey
	done    chan struct{}
	entries []string // "XY PATH"; valid once done is closed
	err     error
}

// statusKey changes with a commit, a checkout or a change to the index.
type statusKey struct {
	root, sha     string
	indexModified time.Time
}

// InvalidateStatus makes the next turn run git status again. Call it when a tool may have changed a file.
func (w *Workspace) InvalidateStatus() { w.status = nil }

// BuildSections returns the sections on the files and the git repository. They are constant during a turn.
func (w *Workspace) BuildSections(snapshot *turnconfig.Snapshot) []history.Section {
	if w.turnID == snapshot.TurnID {
		return w.sections
	}
	var files, git string
	target, err := snapshot.FindTarget("")
	if err == nil && snapshot.Config.IncludeEnvironment && target.IsLocal() && !target.IsDenied(target.Cwd) {
		files = describeFiles(target)
		git = w.describeRepository(target)
	}
	w.turnID = snapshot.TurnID
	w.sections = []history.Section{{Name: "files", Role: history.RoleUser, Text: files}, {Name: "git", Role: history.RoleUser, Text: git}}
	return w.sections
}

func describeFiles(target turnconfig.Target) string {
	directory, err := os.OpenFile(target.Cwd+"/.", os.O_RDONLY, 0) // the suffix makes it fail, not block, on a FIFO
	if err != nil {
		return ""
	}
	defer directory.Close()
	entries, _ := directory.ReadDir(maxScannedEntries) // after an error, the listing is shorter
	var names []string
	for _, entry := range entries {
		name := entry.Name()
		if entry.IsDir() {
			name += "/"
		}
		if !strings.HasPrefix(name, ".") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return formatEntries(names, func(name string) bool { return target.IsDenied(filepath.Join(target.Cwd, name)) })
}

func (w *Workspace) describeRepository(target turnconfig.Target) string {
	repository, ok := gitcmd.Find(target.Cwd)
	if !ok || target.IsDenied(repository.GitDir) {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), statusWaitTimeout)
	defer cancel()
	branch, sha := repository.Head(ctx)
	text := "Branch: " + escapeName(cmp.Or(branch, "none (detached HEAD)"))
	key := statusKey{root: repository.Root, sha: sha}
	if index, err := os.Stat(filepath.Join(repository.GitDir, "index")); err == nil {
		key.indexModified = index.ModTime()
	}
	if w.status == nil || w.status.key != key {
		w.status = startStatus(key)
	}
	if !w.isSlow {
		select {
		case <-w.status.done:
		case <-ctx.Done():
			w.isSlow = true
		}
	}
	select {
	case <-w.status.done:
	default:
		return text
	}
	if w.status.err != nil {
		return text
	}
	changes := formatEntries(w.status.entries, func(entry string) bool {
		return target.IsDenied(filepath.Join(key.root, entry[len("XY "):]))
	})
	return text + "\nStatus, which may be out of date:\n" + cmp.Or(changes, "clean")
}

func startStatus(key statusKey) *gitStatus {
	status := &gitStatus{key: key, done: make(chan struct{})}
	go func() {
		defer close(status.done)
		ctx, cancel := context.WithTimeout(context.Background(), statusTimeout)
		defer cancel()
		output, err := gitcmd.Run(ctx, key.root, "status", "--porcelain", "-z", "--no-renames")
		status.err = err
		for entry := range strings.SplitSeq(string(output), "\x00") {
			if len(entry) > len("XY ") && len(status.entries) < maxScannedEntries {
				status.entries = append(status.entries, strings.Clone(entry))
			}
		}
	}()
	return status
}

// formatEntries returns up to maxListedEntries of the entries that are not denied, one on each line.
func formatEntries(entries []string, isDenied func(string) bool) string {
	var lines []string
	for _, entry := range entries {
		if len(lines) == maxListedEntries {
			lines = append(lines, "(and more)")
			break
		}
		if !isDenied(entry) {
			lines = append(lines, escapeName(entry))
		}
	}
	return strings.Join(lines, "\n")
}

// escapeName keeps a file or branch name from adding a line to its section, or closing it.
func escapeName(name string) string {
	quoted := strconv.Quote(name)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], "<", `\x3c`)
}
