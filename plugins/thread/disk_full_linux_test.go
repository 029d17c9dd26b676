package thread_test

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// limitFileSize sets the thread plugin's file size limit, which simulates a full disk without privileges.
func (f *threadFixture) limitFileSize(byteCount uint64) {
	limit := &unix.Rlimit{Cur: byteCount, Max: unix.RLIM_INFINITY}
	assert.NoError(f.t, unix.Prlimit(f.PluginPID("thread"), unix.RLIMIT_FSIZE, limit, nil))
}

func TestDiskFull_ThreadContinuesAfterSpaceIsFreed(t *testing.T) {
	t.Parallel()
	f := newSQLiteFixture(t)
	id, _ := f.runTurns("one")
	f.limitFileSize(1)
	params := protocol.TurnStartParams{ThreadID: id, Input: sdktest.Text("rejected")}
	sdktest.CallErrorKind(f, protocol.TurnStart, params, "storeFull")
	assert.Equal(t, "read while the disk is full", listItemTexts(f.readThread(id).Turns), []string{"one", "re: one"})
	f.limitFileSize(unix.RLIM_INFINITY)

	failedTurnID, release := f.startBlockedTurn(id, "two")
	f.limitFileSize(1)
	release()
	ended := f.AwaitTurn(failedTurnID)
	assert.Equal(t, "the turn that filled the disk", ended.Status, protocol.TurnStatusFailed)
	f.limitFileSize(unix.RLIM_INFINITY)
	f.RunTurn(id, "three")
	turns := f.readThread(id).Turns
	assert.Equal(t, "items", listItemTexts(turns), []string{"one", "re: one", "two", "so far", "three", "re: three"})
	assert.Equal(t, "as stored", turns[1].Status, protocol.TurnStatusFailed)
	assert.Equal(t, "turns ended", len(sdktest.Notifications(f, protocol.TurnCompletedEvent)), 3)
}

func TestRead_TurnThatFailedOnFullDisk(t *testing.T) {
	t.Parallel()
	f := newSQLiteFixture(t)
	other := f.startSecondHost()
	id, _ := f.runTurns()
	turnID, release := f.startBlockedTurn(id, "one")
	f.limitFileSize(1)
	release()
	assert.Equal(t, "notified status", f.AwaitTurn(turnID).Status, protocol.TurnStatusFailed)
	assert.Equal(t, "read while the disk is full", f.readThread(id).Turns[0].Status, protocol.TurnStatusFailed)
	f.limitFileSize(unix.RLIM_INFINITY)
	sdktest.WaitUntil(t, "another host to read the end", func() bool {
		return other.readThread(id).Turns[0].Status == protocol.TurnStatusFailed
	})
	assert.Equal(t, "turns ended", len(sdktest.Notifications(f, protocol.TurnCompletedEvent)), 1)
}

func TestDiskFull_CompactionThatCannotStartWarns(t *testing.T) {
	t.Parallel()
	f := newSQLiteFixture(t)
	id, _ := f.runTurns()
	_, release := f.startBlockedTurn(id, "one")
	defer release()
	f.limitFileSize(1)
	defer f.limitFileSize(unix.RLIM_INFINITY)

	// With a running turn, the reply precedes the admission, so only a warning can report the failure.
	sdktest.Call(f, protocol.ThreadCompactStart, protocol.ThreadCompactStartParams{ThreadID: id})
	warning := sdktest.Await(f, protocol.WarningEvent, func(n protocol.WarningNotification) bool {
		return strings.HasPrefix(n.Message, "The compaction did not start: ")
	})
	assert.Contains(t, warning.Message, "full")
}
