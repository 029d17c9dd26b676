package thread_test

import (
	"fmt"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestLease_OwnerInOtherPIDNamespace(t *testing.T) {
	t.Parallel()
	first := newSQLiteFixture(t)
	second := first.startSecondHost()
	id, _ := first.runTurns()
	first.startBlockedTurn(id, "one")
	// Simulate a lease from another PID namespace; creating a real one needs privileges.
	const update = `UPDATE heads SET holder = replace(replace(holder, ' %d ', ' 1 '), 'pid:[', 'pid:[1')`
	_, err := openStore(t, first.Home).Exec(fmt.Sprintf(update, first.PID()))
	assert.NoError(t, err)
	assert.Equal(t, "its turn", second.readThread(id).Turns[0].Status, protocol.TurnStatusInProgress)
	sdktest.CallErrorKind(second, protocol.ThreadResume, protocol.ThreadResumeParams{ThreadID: id}, "threadLocked", "process id 1;")
	first.Kill()
	sdktest.WaitUntil(t, "its turn to end", func() bool { return second.readThread(id).Turns[0].Status == protocol.TurnStatusInterrupted })
}
