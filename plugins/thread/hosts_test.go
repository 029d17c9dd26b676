package thread_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestLease_AllowsOneWriter(t *testing.T) {
	t.Parallel()
	first := newFixture(t)
	second := first.startSecondHost()
	id, _ := first.runTurns("one")
	assertLocked := func(f, owner *threadFixture) {
		t.Helper()
		expected := fmt.Sprintf("thread %s already has an active writer: the Spindle host with process id %d", id, owner.PID())
		sdktest.CallErrorKind(f, protocol.ThreadResume, protocol.ThreadResumeParams{ThreadID: id}, "threadLocked", expected)
	}
	assertLocked(second, first)
	sdktest.CallError(second, protocol.ThreadArchive, protocol.ThreadArchiveParams{ThreadID: id}, "active writer")
	first.KillPlugin("thread")
	assertLocked(second, first)
	sdktest.Call(second, protocol.ThreadNameSet, protocol.ThreadSetNameParams{ThreadID: id, Name: "from the second host"})
	first.RunTurn(id, "two")
	assert.Equal(t, "name", *first.readThread(id).Name, "from the second host")

	sdktest.Call(first, protocol.ThreadUnsubscribe, protocol.ThreadUnsubscribeParams{ThreadID: id})
	second.resumeThread(id)
	running, _ := second.startBlockedTurn(id, "three")
	sdktest.CallError(first, protocol.TurnStart, protocol.TurnStartParams{ThreadID: id, Input: sdktest.Text("fenced")}, "active writer")
	assertLocked(first, second)
	assert.Equal(t, "the second host's turn", first.readThread(id).Turns[2].Status, protocol.TurnStatusInProgress)

	second.Kill()
	turns := first.readThread(id).Turns
	assert.Equal(t, "a dead host's turn", []string{turns[2].ID, string(turns[2].Status)}, []string{running, "interrupted"})
	first.resumeThread(id)
	first.RunTurn(id, "four")
	assert.Equal(t, "items", listItemTexts(first.readThread(id).Turns), []string{
		"one", "re: one", "two", "re: two", "three", "so far", "four", "re: four",
	})
}

func TestLease_FencesPausedHost(t *testing.T) {
	t.Parallel()
	first := newFixture(t)
	id, _ := first.runTurns()
	running, release := first.startBlockedTurn(id, "one")
	paused := first.PluginPID("turn")
	assert.NoError(t, syscall.Kill(paused, syscall.SIGSTOP))
	_, err := openStore(t, first.Home).Exec(`UPDATE heads SET holder = ''`) // as if the host were considered dead
	assert.NoError(t, err)
	second := first.startSecondHost()
	second.resumeThread(id)
	second.RunTurn(id, "two")
	assert.NoError(t, syscall.Kill(paused, syscall.SIGCONT))
	release()
	assert.Equal(t, "its turn", first.AwaitTurn(running).Status, protocol.TurnStatusFailed)
	sdktest.Await(first, protocol.ThreadClosedEvent)
	assert.Equal(t, "items", listItemTexts(second.readThread(id).Turns), []string{"one", "so far", "two", "re: two"})
}

func TestOpen_DoesNotModifyUnusableStore(t *testing.T) {
	t.Parallel()
	for kind, corrupt := range map[string]func(*testing.T, string){
		"storeTooNew": func(t *testing.T, home string) {
			db := openStore(t, home)
			_, err := db.Exec("INSERT INTO migrations VALUES (99)")
			assert.NoError(t, err)
			assert.NoError(t, db.Close())
		},
		"storeDamaged": func(t *testing.T, home string) {
			assert.NoError(t, os.RemoveAll(getStoreLocation(t, home)+"-wal"))
			sdktest.WriteFile(t, getStoreLocation(t, home), strings.Repeat("not a database ", 1000))
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := newSQLiteFixture(t)
			f.runTurns("one")
			f.Stop()
			info, err := os.Stat(f.storeLocation())
			assert.NoError(t, err)
			assert.Equal(t, "mode", info.Mode().Perm(), 0o600)
			corrupt(t, f.Home)
			before := sdktest.ReadFile(t, f.storeLocation())
			f.restart()
			sdktest.CallErrorKind(f, protocol.ThreadList, protocol.ThreadListParams{}, kind, f.storeLocation())
			sdktest.CallErrorKind(f, protocol.ThreadStart, protocol.ThreadStartParams{}, kind, f.storeLocation())
			f.Stop()
			assert.Equal(t, "the file is unchanged", sdktest.ReadFile(t, f.storeLocation()) == before, true)
		})
	}
}

func TestTurn_WaitsForWriteLockOf12Seconds(t *testing.T) {
	t.Parallel()
	f := newSQLiteFixture(t)
	id, _ := f.runTurns()
	turnID, release := f.startBlockedTurn(id, "one")
	conn, err := openStore(t, f.Home).Conn(t.Context())
	assert.NoError(t, err)
	defer conn.Close()
	_, err = conn.ExecContext(t.Context(), "BEGIN IMMEDIATE")
	assert.NoError(t, err)
	release()
	time.Sleep(12 * time.Second) // the duration is the test's input
	_, err = conn.ExecContext(t.Context(), "ROLLBACK")
	assert.NoError(t, err)
	assert.Equal(t, "status", f.AwaitTurn(turnID).Status, protocol.TurnStatusCompleted)
}

func TestOpen_RejectsStoreTruncatedToZeroBytes(t *testing.T) {
	t.Parallel()
	f := newSQLiteFixture(t)
	f.runTurns("one")
	f.Stop()
	assert.NoError(t, os.Truncate(f.storeLocation(), 0))
	f.restart()
	sdktest.CallErrorKind(f, protocol.ThreadList, protocol.ThreadListParams{}, "storeDamaged", "0 bytes", "spindle store recover")
	for _, suffix := range []string{"", "-wal", "-shm"} {
		assert.NoError(t, os.RemoveAll(f.storeLocation()+suffix))
	}
	assert.Equal(t, "a new store", f.listThreads(protocol.ThreadListParams{}), nil)
}
