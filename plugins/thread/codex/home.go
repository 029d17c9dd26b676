// Package codex imports the threads that Codex has stored. It writes to Codex's files only to erase a deleted thread.
package codex

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"uuid"

	"spindle/sdk/protocol"
)

// rollout is one log file.
type rollout struct {
	path, threadID, id string
	archived           bool
}

// homeIndex lists the rollouts and thread names in a Codex home.
type homeIndex struct {
	files   []rollout
	byID    map[string]rollout // by rollout id, which a fork or a revert refers to
	current map[string]rollout // the latest rollout, by thread id
	names   map[string]string

	problems []Problem
}

func newHomeIndex() *homeIndex {
	return &homeIndex{byID: map[string]rollout{}, current: map[string]rollout{}, names: map[string]string{}}
}

func readHomeIndex(home string) *homeIndex {
	index := newHomeIndex()
	index.addDirectory(filepath.Join(home, "sessions"), false)
	index.addDirectory(filepath.Join(home, "archived_sessions"), true)
	if len(index.current) > 0 {
		index.readNames(filepath.Join(home, "session_index.jsonl"))
	}
	return index
}

func (index *homeIndex) recordProblem(path string, err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		index.problems = append(index.problems, Problem{Path: path, Cause: err.Error()})
	}
}

func (index *homeIndex) addDirectory(dir string, archived bool) {
	// The trailing separator makes WalkDir follow dir if it is a symbolic link.
	index.recordProblem(dir, filepath.WalkDir(dir+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		index.recordProblem(path, err)
		threadID, id, isRollout := parseRolloutName(path)
		if err != nil || !isRollout || entry.IsDir() {
			return nil
		}
		index.addRollout(rollout{path: path, threadID: threadID, id: id, archived: archived})
		return nil
	}))
}

func (index *homeIndex) addRollout(file rollout) {
	index.files = append(index.files, file)
	if _, duplicate := index.byID[file.id]; duplicate && isCompressed(file.path) {
		return
	}
	// Each revert creates a rollout whose id is greater than all earlier ones of its thread.
	index.byID[file.id] = file
	other, found := index.current[file.threadID]
	if !found || other.id == file.threadID || file.id != file.threadID && file.id >= other.id {
		index.current[file.threadID] = file
	}
}

func (index *homeIndex) takeSnapshot(file rollout) fileSnapshot {
	current := fileSnapshot{File: filepath.Base(file.path), Name: index.names[file.threadID], Archived: file.archived}
	if info, err := os.Stat(file.path); err == nil { // reading the log reports any error
		current.Size = info.Size()
	}
	return current
}

func isCompressed(path string) bool { return strings.HasSuffix(path, ".zst") }

func (index *homeIndex) readNames(path string) {
	content, err := os.ReadFile(path)
	index.recordProblem(path, err)
	for line := range bytes.Lines(content) {
		line = trimLine(line)
		if id := protocol.Text(protocol.Member(line, "id")); id != "" {
			index.names[id] = protocol.Text(protocol.Member(line, "thread_name"))
		}
	}
}

func trimLine(line []byte) []byte { return bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF"))) }

// parseRolloutName parses `rollout-TIME-THREAD[_ROLLOUT].jsonl`. Without the ROLLOUT part, the rollout's id equals the thread's.
func parseRolloutName(path string) (threadID, rolloutID string, ok bool) {
	const prefix = "rollout-2006-01-02T15-04-05-"
	name, isLog := strings.CutSuffix(strings.TrimSuffix(filepath.Base(path), ".zst"), ".jsonl")
	if !isLog || !strings.HasPrefix(name, "rollout-") || len(name) < len(prefix) {
		return "", "", false
	}
	threadID, rolloutID, reverted := strings.Cut(strings.ToLower(name[len(prefix):]), "_")
	if !reverted {
		rolloutID = threadID
	}
	parsed, err := uuid.Parse(threadID)
	return threadID, rolloutID, err == nil && parsed.String() == threadID
}

// ParseThreadID returns the thread id in the file name of a rollout, and whether path is a rollout.
func ParseThreadID(path string) (string, bool) {
	id, _, ok := parseRolloutName(path)
	return id, ok
}
