package thread_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/thread/store/storetest"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func runCopy(t *testing.T, from, to string) (output string, ok bool) {
	t.Helper()
	text, err := exec.Command(sdktest.Binary(t), "store", "copy", from, to).CombinedOutput()
	return string(text), err == nil
}

// On PostgreSQL, this copies to SQLite and back.
func TestCopy_WhileHostRuns(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, _ := f.runTurns("one", "Café")
	f.RunTurn(id, "data:image/png;base64,"+strings.Repeat("AAAA", 1000)) // stored as a blob
	sdktest.Call(f, protocol.ThreadNameSet, protocol.ThreadSetNameParams{ThreadID: id, Name: "Named"})
	busy, _ := f.runTurns()
	running, release := f.startBlockedTurn(busy, "in mid-turn")

	backup, restored := filepath.Join(t.TempDir(), "backup.sqlite"), storetest.NewLocation(t)
	for _, pair := range [][2]string{{f.storeLocation(), backup}, {backup, restored}} {
		output, ok := runCopy(t, pair[0], pair[1])
		assert.Equal(t, "exit status of:\n"+output, ok, true)
		assert.Contains(t, output, "copied ", "checked ", " rows\n", "threads copied and checked: 2\n")
	}
	if log, err := os.Stat(backup + "-wal"); err == nil && log.Size() > 0 {
		t.Error("the backup is not one file")
	}
	restoredHost := newFixtureOn(t, restored)
	assert.Equal(t, "turns", sdktest.JSON(t, restoredHost.readThread(id).Turns), sdktest.JSON(t, f.readThread(id).Turns))
	assert.Equal(t, "search", [][]string{restoredHost.searchThreads("CAFÉ"), restoredHost.searchThreads("named")}, [][]string{{id}, {id}})
	assert.Equal(t, "the turn that was running", restoredHost.resumeThread(busy).Thread.Turns[0].Status, protocol.TurnStatusInterrupted)
	restoredHost.resumeThread(id)
	restoredHost.RunTurn(id, "only in the copy")
	assert.Equal(t, "the model's input", restoredHost.modelInputContains("re: Café"), true)
	release()
	assert.Equal(t, "the original's turn", f.AwaitTurn(running).Status, protocol.TurnStatusCompleted)

	for _, to := range []string{restored, f.storeLocation()} {
		output, ok := runCopy(t, f.storeLocation(), to)
		assert.Equal(t, "a copy over data", ok, false)
		assert.Contains(t, output, "has data already")
	}
	assert.Equal(t, "the target's earlier data", restoredHost.searchThreads("only in the copy"), []string{id})
}

func TestCopy_RejectsInvalidSource(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	sdktest.WriteFile(t, filepath.Join(dir, "empty"), "")
	for name, expected := range map[string]string{"absent": "no such file", "empty": "is not a thread store"} {
		output, ok := runCopy(t, filepath.Join(dir, name), filepath.Join(dir, "to"))
		assert.Equal(t, "success", ok, false)
		assert.Contains(t, output, expected)
	}
	_, err := os.Stat(filepath.Join(dir, "to"))
	assert.Equal(t, "the target is not created", os.IsNotExist(err), true)
}

func TestPassword_NotInErrors(t *testing.T) {
	t.Parallel()
	missingSocket := "?host=" + t.TempDir() + "/none"
	for i, location := range []string{
		"postgres://u:sesame@/db" +
			missingSocket, "postgres:///db" + missingSocket + "&password=sesame",
		"postgres://u:sesame@/db" + missingSocket + "&sslmode=odd",
		"postgres://u:12/sesame@/db" + missingSocket, "postgres://u:a@sesame@/db" + missingSocket,
		"postgres://u:sesame%zz@/db" + missingSocket, "postgres://u:sesame",
		"postgress://u:sesame@/db", "postgres:/u:sesame@/db", "dbname=db password=sesame",
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			output, _ := runCopy(t, location, filepath.Join(t.TempDir(), "to"))
			assert.Contains(t, output, "thread store")
			if i%3 == 0 {
				f := newFixtureOn(t, location)
				output += sdktest.CallError(f, protocol.ThreadList, protocol.ThreadListParams{}, "store").Message
				output += sdktest.JSON(t, sdktest.Call(f, protocol.SpindleDescribe, protocol.Empty{})) + f.Stderr()
			}
			assert.NotContains(t, output, "sesame")
		})
	}
}
