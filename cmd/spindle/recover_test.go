package main_test

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	_ "modernc.org/sqlite"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const (
	recoveryThreadCount = 24
	sqlitePageSize      = 4096
)

func runInHome(t *testing.T, home string, args ...string) (output string, succeeded bool) {
	t.Helper()
	cmd := exec.Command(sdktest.Binary(t), args...)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "CODEX_HOME="+home, "HOME="+t.TempDir())
	text, err := cmd.CombinedOutput()
	return string(text), err == nil
}

// newPageZeroer returns a function that zeroes one page of a table: a leaf that is not the first, or the last overflow page.
func newPageZeroer(table, pageType string) func(*testing.T, string) {
	return func(t *testing.T, path string) {
		db, err := sql.Open("sqlite", path)
		assert.NoError(t, err)
		var pageNumber int64
		const query = "SELECT pageno FROM dbstat WHERE name = $1 AND pagetype = $2 ORDER BY path DESC LIMIT 1"
		assert.NoError(t, db.QueryRow(query, table, pageType).Scan(&pageNumber))
		assert.NoError(t, db.Close())
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		assert.NoError(t, err)
		_, err = file.WriteAt(make([]byte, sqlitePageSize), (pageNumber-1)*sqlitePageSize)
		assert.NoError(t, err)
		assert.NoError(t, file.Close())
	}
}

func truncateLastPage(t *testing.T, path string) {
	info, err := os.Stat(path)
	assert.NoError(t, err)
	assert.NoError(t, os.Truncate(path, info.Size()-sqlitePageSize))
}

// maxIncompleteCounts is the maximum number of threads that lose data, by kind of damage.
// At most 8 threads share a page of items, and the search index can be rebuilt.
var maxIncompleteCounts = map[string]int{"items": 8, "blob": 1, "search index": 0}

func TestStoreRecover_SavesEveryReadableThread(t *testing.T) {
	t.Parallel()
	model := sdktest.NewModel(t)
	model.Script(func(scripted.Request) []scripted.Step { return []scripted.Step{scripted.Say("done")} })
	original := sdktest.Start(t, sdktest.Options{Model: model})
	var threadIDs []string
	for index := range recoveryThreadCount {
		threadID := original.StartThread(protocol.ThreadStartParams{})
		original.RunTurn(threadID, fmt.Sprintf("prompt-%02d %s", index, strings.Repeat("text ", 100)))
		threadIDs = append(threadIDs, threadID)
	}
	original.RunTurn(threadIDs[0], "data:image/png;base64,"+strings.Repeat("AAAA", 4000))
	output, succeeded := runInHome(t, original.Home, "store", "recover")
	assert.Equal(t, "recovery under a running host succeeds", succeeded, false)
	assert.Contains(t, output, "stop every host")
	original.Stop()
	output, _ = runInHome(t, original.Home, "doctor")
	assert.Contains(t, output, "is not damaged")

	for name, damage := range map[string]func(*testing.T, string){
		"items": newPageZeroer("items", "leaf"), "history": newPageZeroer("history", "leaf"), "turns": newPageZeroer("turns", "leaf"),
		"threads": newPageZeroer("threads", "leaf"), "heads": newPageZeroer("heads", "leaf"), "records": newPageZeroer("records", "leaf"),
		"blob": newPageZeroer("blobs", "overflow"), "search index": newPageZeroer("trigrams_data", "leaf"), "truncated": truncateLastPage,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			home := t.TempDir()
			assert.NoError(t, os.CopyFS(home, os.DirFS(original.Home)))
			damage(t, filepath.Join(home, "spindle", "threads.sqlite"))
			output, succeeded := runInHome(t, home, "doctor")
			assert.Equal(t, "doctor succeeds", succeeded, false)
			assert.Contains(t, output, "spindle store recover")

			report, _ := runInHome(t, home, "store", "recover")
			assert.Contains(t, report, fmt.Sprintf("threads recovered: %d\n", recoveryThreadCount))
			incompleteIDs := slices.DeleteFunc(slices.Clone(threadIDs), func(id string) bool { return !strings.Contains(report, id) })
			if maxCount, ok := maxIncompleteCounts[name]; ok && len(incompleteIDs) > maxCount {
				t.Errorf("%d threads are incomplete, expected at most %d:\n%s", len(incompleteIDs), maxCount, report)
			}
			output, _ = runInHome(t, home, "doctor")
			assert.Contains(t, output, "is not damaged")
			checkRecoveredThreads(t, sdktest.Start(t, sdktest.Options{Home: home, Work: original.Work}), threadIDs, report)
		})
	}
}

func TestDoctor_StoreTruncatedToZeroBytes(t *testing.T) {
	t.Parallel()
	server := sdktest.Start(t, sdktest.Options{Model: sdktest.NewModel(t)})
	server.StartThread(protocol.ThreadStartParams{})
	server.Stop()
	storePath := filepath.Join(server.Home, "spindle", "threads.sqlite")
	assert.NoError(t, os.Truncate(storePath, 0))

	output, succeeded := runInHome(t, server.Home, "doctor")
	assert.Equal(t, "doctor succeeds", succeeded, false)
	assert.Contains(t, output, "0 bytes", "spindle store recover")
	output, succeeded = runInHome(t, server.Home, "store", "copy", storePath, filepath.Join(t.TempDir(), "copy.sqlite"))
	assert.Equal(t, "copy succeeds", succeeded, false)
	assert.Contains(t, output, storePath)
}

func TestStoreRecover_RejectsSourceAsTarget(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	source, link := filepath.Join(home, "threads.sqlite"), filepath.Join(home, "link.sqlite")
	sdktest.WriteFile(t, source, "")
	assert.NoError(t, os.Symlink(source, link))
	output, succeeded := runInHome(t, home, "store", "recover", source, link)
	assert.Equal(t, "recovery succeeds", succeeded, false)
	assert.Contains(t, output, "FROM and TO are the same file")
	assert.Equal(t, "content of FROM", sdktest.ReadFile(t, source), "")
}

// checkRecoveredThreads requires each thread to be usable, and to be complete unless report names it.
func checkRecoveredThreads(t *testing.T, server *sdktest.Server, threadIDs []string, report string) {
	listed := sdktest.Call(server, protocol.ThreadList, protocol.ThreadListParams{ModelProviders: []string{}})
	assert.Equal(t, "listed threads", len(listed.Data), recoveryThreadCount)
	for index, threadID := range threadIDs {
		prompt := fmt.Sprintf("prompt-%02d", index)
		thread := sdktest.Call(server, protocol.ThreadResume, protocol.ThreadResumeParams{ThreadID: threadID}).Thread
		if !strings.Contains(report, threadID) {
			assert.Contains(t, sdktest.JSON(t, thread.Turns), prompt, "done")
			found := sdktest.Call(server, protocol.ThreadSearch, protocol.ThreadSearchParams{SearchTerm: prompt})
			assert.Equal(t, "search results for "+prompt, len(found.Data), 1)
			continue
		}
		server.RunTurn(threadID, "continue")
		sdktest.Call(server, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: threadID})
	}
	sdktest.Call(server, protocol.ThreadStart, protocol.ThreadStartParams{})
}
