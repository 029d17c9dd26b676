package thread_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestKill_ThreadPluginDuringTurn(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	stored, _ := f.runTurns()
	ephemeral := f.StartThread(protocol.ThreadStartParams{Ephemeral: new(true)})
	f.RunTurn(ephemeral, "temporary")
	running, release := f.startBlockedTurn(stored, "one")
	f.KillPlugin("thread")
	release()
	assert.Equal(t, "the turn", f.AwaitTurn(running).Status, protocol.TurnStatusCompleted)
	assert.Equal(t, "items", listItemTexts(f.readThread(stored).Turns), []string{"one", "so far", "the rest"})
	f.RunTurn(ephemeral, "still here")
	assert.Equal(t, "the model's input", f.modelInputContains("re: temporary"), true)
	assertNotifiedOnce(t, f)
}

func TestKill_TurnPluginFailsOpenTurns(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, _ := f.runTurns()
	f.model.Reply(scripted.Say("so far"), scripted.RunEscalated("true"))
	running := f.StartTurn(id, "one")
	sdktest.AwaitRequest(f, protocol.ItemCommandExecutionRequestApproval)
	assert.Equal[protocol.ThreadStatus](t, "waiting", f.readThread(id).Status,
		&protocol.ThreadStatusActive{ActiveFlags: []protocol.ThreadActiveFlag{"waitingOnApproval"}})
	f.KillPlugin("turn")
	assert.Equal(t, "error", f.AwaitTurn(running).Error.Message, "plugin turn died while it ran this turn")
	thread := f.readThread(id)
	assert.Equal[protocol.ThreadStatus](t, "status", thread.Status, &protocol.ThreadStatusSystemError{})
	assert.Equal(t, "the open command", thread.Turns[0].Items[2].(*protocol.ThreadItemCommandExecution).Status,
		protocol.CommandExecutionStatusFailed)
	f.RunTurn(id, "two")
	assertNotifiedOnce(t, f)
}

// assertNotifiedOnce checks that every turn and item has exactly one started and one completed notification.
func assertNotifiedOnce(t *testing.T, f *threadFixture) {
	t.Helper()
	events := map[string]string{}
	for _, message := range f.Messages() {
		for _, kind := range []string{"item", "turn"} {
			if message.Method == kind+"/started" || message.Method == kind+"/completed" {
				events[protocol.Text(protocol.Member(protocol.Member(message.Params, kind), "id"))] += message.Method[len(kind):]
			}
		}
	}
	for id, seen := range events {
		assert.Equal(t, "events of "+id, seen, "/started/completed")
	}
}

// ackLog records the prompts and items that the host has acknowledged to the client.
type ackLog struct {
	mu      sync.Mutex
	prompts map[string]string // thread id by prompt text
	items   map[string]string // JSON by item id
}

// SPINDLE_KILL_ROUNDS sets the number of kills.
func TestKill_PreservesAcknowledgedData(t *testing.T) {
	t.Parallel()
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("SPINDLE_KILL_ROUNDS"), "6"))
	assert.NoError(t, err)
	random := rand.New(rand.NewPCG(4, 9))
	f := newFixture(t)
	f.model.Forget()
	var ids []string
	var acks *ackLog
	for round := range rounds {
		if round%20 == 0 { // new threads bound the size of each check
			ids, acks = nil, &ackLog{prompts: map[string]string{}, items: map[string]string{}}
			for range 3 {
				ids = append(ids, f.StartThread(protocol.ThreadStartParams{}))
			}
		}
		target := []string{"all", "thread", "turn", "host", "thread"}[round%5]
		sendPromptsAndKill(f, ids, acks, target, 1+random.IntN(24))
		for _, n := range sdktest.Notifications(f, protocol.ItemCompletedEvent) {
			acks.items[n.Item.GetID()] = sdktest.JSON(t, n.Item)
		}
		f.Kill()
		f.restart()
		acks.assertStored(f, ids)
		if t.Failed() {
			t.Fatalf("in round %d, after killing %s", round, target)
		}
	}
	if f.isSQLite() {
		assert.Equal(t, "the file's integrity",
			queryCount(t, openStore(t, f.Home), "SELECT count(*) FROM pragma_integrity_check WHERE integrity_check <> 'ok'"), 0)
	}
}

// isAppendEvent reports whether message is a notification that only a committed append causes.
func isAppendEvent(message client.Message) bool {
	return slices.Contains([]string{"turn/started", "item/started", "item/completed", "turn/completed"}, message.Method)
}

// isIdle reports whether the last turn of the thread id has ended. It is false while the thread plugin is unavailable.
func (f *threadFixture) isIdle(id string) bool {
	page, err := client.Call(f.t.Context(), f.Client, protocol.ThreadTurnsList, protocol.ThreadTurnsListParams{
		ThreadID: id, Limit: new(int64(1)),
	})
	return err == nil && (len(page.Data) == 0 || page.Data[0].Status != protocol.TurnStatusInProgress)
}

// sendPromptsAndKill sends prompts to all threads concurrently, and kills target after eventCount append events.
func sendPromptsAndKill(f *threadFixture, ids []string, acks *ackLog, target string, eventCount int) {
	pids := map[string][]int{"host": {f.PID()}, "thread": {f.PluginPID("thread")}, "turn": {f.PluginPID("turn")}}
	pids["all"] = []int{pids["thread"][0], f.PID()}
	ctx, stop := context.WithCancel(f.t.Context())
	defer stop()
	var senders sync.WaitGroup
	for index, id := range ids {
		senders.Go(func() {
			for ctx.Err() == nil && acks.sendPrompt(f, id) {
				if index > 0 { // the first thread's prompts may steer a turn; each of the others starts one
					sdktest.WaitUntil(f.t, "the turn to end", func() bool { return ctx.Err() != nil || f.isIdle(id) })
				}
			}
		})
	}
	for range eventCount {
		f.AwaitMessage("an append event", isAppendEvent)
	}
	for _, pid := range pids[target] {
		assert.NoError(f.t, syscall.Kill(pid, syscall.SIGKILL))
	}
	stop()
	senders.Wait()
	if target == "host" || target == "all" {
		<-f.Client.Done()
		return
	}
	sdktest.WaitUntil(f.t, "a new process", func() bool { return f.PluginPID(target) != pids[target][0] })
	for _, id := range ids {
		sdktest.WaitUntil(f.t, "the thread to be idle", func() bool { return f.isIdle(id) })
		f.RunTurn(id, "after the kill")
	}
	assertNotifiedOnce(f.t, f)
}

func (l *ackLog) sendPrompt(f *threadFixture, id string) bool {
	text := fmt.Sprint("prompt ", time.Now().UnixNano(), id)
	_, err := client.Call(f.t.Context(), f.Client, protocol.TurnStart, protocol.TurnStartParams{ThreadID: id, Input: sdktest.Text(text)})
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.prompts[text] = id
	}
	return err == nil
}

func (l *ackLog) assertStored(f *threadFixture, ids []string) {
	prompts, items := map[string]int{}, map[string]string{}
	for _, id := range ids {
		for _, turn := range f.resumeThread(id).Thread.Turns {
			if turn.Status == protocol.TurnStatusInProgress {
				f.t.Errorf("turn %s is still open", turn.ID)
			}
			for _, item := range turn.Items {
				assert.Equal(f.t, "an earlier copy of "+item.GetID(), items[item.GetID()], "")
				items[item.GetID()] = sdktest.JSON(f.t, item)
				prompts[getItemText(item)]++
			}
		}
	}
	for text := range l.prompts {
		assert.Equal(f.t, "copies of "+text, prompts[text], 1)
	}
	for id, item := range l.items {
		if items[id] != item {
			f.t.Errorf("completed %s, stored %q", item, items[id])
		}
	}
}
