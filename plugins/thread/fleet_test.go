//go:build postgres

package thread_test

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"spindle"
	"spindle/internal/assert"
	"spindle/plugins/thread/store/storetest"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func newPostgres(t *testing.T) string {
	t.Helper()
	if storetest.GetServerURL() == "" {
		t.Fatal("run these tests under .ci/with-postgres")
	}
	return storetest.NewLocation(t)
}

// crashPostgres stops the server with no checkpoint, and starts it again.
func crashPostgres(t *testing.T) {
	t.Helper()
	output, err := exec.Command("sh", "-c", os.Getenv("SPINDLE_TEST_POSTGRES_CRASH")).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

// simulateRemoteHosts makes the hosts that no longer send heartbeats appear to have run on another machine.
func simulateRemoteHosts(f *threadFixture) {
	_, err := openStore(f.t, f.Home).Exec("UPDATE hosts SET machine = 'elsewhere'")
	assert.NoError(f.t, err)
}

func (f *threadFixture) tryResume(id string) bool {
	_, failure := f.CallJSON("thread/resume", `{"threadId":"`+id+`"}`)
	if failure != nil {
		assert.Equal(f.t, "kind of: "+failure.Message, failure.Kind(), "threadLocked")
	}
	return failure == nil
}

// This test is not parallel, because it crashes the server that the other tests use.
func TestFleet_SurvivesHostAndDatabaseCrash(t *testing.T) {
	location := newPostgres(t)
	a, b, c := newFixtureOn(t, location), newFixtureOn(t, location), newFixtureOn(t, location)
	orphan, _ := a.runTurns("one")
	a.startBlockedTurn(orphan, "two")
	survivor, _ := b.runTurns()
	running, release := b.startBlockedTurn(survivor, "during the crash")
	assert.Equal(t, "another host's list", c.listThreads(protocol.ThreadListParams{}), []string{survivor, orphan})
	assert.Equal(t, "another host's search", c.searchThreads("RE: ONE"), []string{orphan})
	b.KillPlugin("thread")
	assert.Equal(t, "acquired from a running host", []bool{c.tryResume(orphan), c.tryResume(survivor)}, []bool{false, false})

	busy, acks := c.StartThread(protocol.ThreadStartParams{}), &ackLog{prompts: map[string]string{}, items: map[string]string{}}
	ctx, stop := context.WithCancel(t.Context())
	var senders sync.WaitGroup
	senders.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			acks.sendPrompt(c, busy)
		}
	})
	sdktest.Await(c, protocol.TurnCompletedEvent)
	a.Kill()
	crashPostgres(t)
	stop()
	senders.Wait()
	simulateRemoteHosts(b)
	assert.Equal(t, "acquired during the database restart", c.tryResume(survivor), false)

	var winner, loser *threadFixture
	sdktest.WaitUntil(t, "the lease to expire", func() bool {
		for _, pair := range [][2]*threadFixture{{b, c}, {c, b}} {
			resumed := winner == nil && pair[0].tryResume(orphan)
			if resumed {
				winner, loser = pair[0], pair[1]
			}
		}
		return winner != nil
	})
	assert.Equal(t, "acquired twice, or from a running host", []bool{loser.tryResume(orphan), c.tryResume(survivor)}, []bool{false, false})
	release()
	assert.Equal(t, "the turn that ran during the crash", b.AwaitTurn(running).Status, protocol.TurnStatusCompleted)
	assert.Equal(t, "its items", listItemTexts(c.readThread(survivor).Turns), []string{"during the crash", "so far", "the rest"})
	winner.RunTurn(orphan, "three")
	assert.Equal(t, "the model's input", winner.modelInputContains("re: one"), true)
	turns := loser.readThread(orphan).Turns
	assert.Equal(t, "the dead host's items", listItemTexts(turns), []string{"one", "re: one", "two", "so far", "three", "re: three"})
	assert.Equal(t, "its turn", turns[1].Status, protocol.TurnStatusInterrupted)

	for _, n := range sdktest.Notifications(c, protocol.ItemCompletedEvent) {
		if n.ThreadID == busy {
			acks.items[n.Item.GetID()] = sdktest.JSON(t, n.Item)
		}
	}
	c.Stop()
	acks.assertStored(b, []string{busy})
}

func TestFleet_StalledHostLosesLeases(t *testing.T) {
	t.Parallel()
	first := newFixtureOn(t, newPostgres(t))
	second := newFixtureOn(t, first.storeLocation())
	id, _ := first.runTurns("one")
	stalled := []int{first.PluginPID("thread"), first.PID()}
	signal := func(signal syscall.Signal) {
		for _, pid := range stalled {
			assert.NoError(t, syscall.Kill(pid, signal))
		}
	}
	signal(syscall.SIGSTOP)
	func() {
		defer signal(syscall.SIGCONT)
		sdktest.WaitUntil(t, "the lease to expire", func() bool { return second.tryResume(id) })
	}()
	sdktest.CallError(first, protocol.TurnStart, protocol.TurnStartParams{ThreadID: id, Input: sdktest.Text("fenced")}, "")
	second.RunTurn(id, "two")
	assert.Equal(t, "items", listItemTexts(first.readThread(id).Turns), []string{"one", "re: one", "two", "re: two"})
}

func TestFleet_ImportsSharedThreadOnce(t *testing.T) {
	t.Parallel()
	location, homes := newPostgres(t), []string{t.TempDir(), t.TempDir()}
	logs, items := []string{formatLogMeta(""), formatLogMeta("")}, make([][]string, len(homes))
	for i, home := range homes {
		useStore(t, home, location)
		for n := range 30 + i { // enough for several transcript chunks
			prompt := fmt.Sprint("home ", i, " turn ", n)
			logs[i], items[i] = logs[i]+formatLogTurn(prompt), append(items[i], prompt, "ok")
		}
		sdktest.WriteFile(t, getLogPath(home, "sessions", formatCodexID(0)), logs[i])
		sdktest.WriteFile(t, getLogPath(home, "sessions", formatCodexID(1+i)), formatLogMeta("")+formatLogTurn("own"))
	}
	sdktest.Binary(t)
	var imports sync.WaitGroup
	outputs := make([]string, len(homes))
	for i, home := range homes {
		imports.Go(func() { outputs[i], _ = runImport(t, home) })
	}
	imports.Wait()
	owner := 0
	if strings.Contains(outputs[0], "from another home: 1") {
		owner = 1
	}
	assert.Contains(t, outputs[owner], "added: 2\n")
	assert.Contains(t, outputs[1-owner], "added: 1\n", "from another home: 1\n")
	for _, i := range []int{owner, 1 - owner} {
		sdktest.WriteFile(t, getLogPath(homes[i], "sessions", formatCodexID(0)), logs[i]+formatLogTurn("later in "+homes[i]))
		runImport(t, homes[i])
	}
	f := newFixtureOn(t, location)
	assert.Equal(t, "threads", f.listThreads(protocol.ThreadListParams{}), []string{formatCodexID(2), formatCodexID(1), formatCodexID(0)})
	assert.Equal(t, "items", listItemTexts(f.readThread(formatCodexID(0)).Turns), append(items[owner], "later in "+homes[owner], "ok"))
}

func TestPassword_NotInLogsOrCommands(t *testing.T) {
	t.Parallel()
	address, err := url.Parse(newPostgres(t))
	assert.NoError(t, err)
	password, _ := address.User.Password()
	inURL := newFixtureOn(t, address.String())
	address.User = url.User(address.User.Username())
	home := t.TempDir()
	useStore(t, home, address.String())
	hostConfig := strings.Replace(spindle.DefaultConfig, "{bundled: thread,", "{bundled: thread, env: [PGPASSWORD="+password+"],", 1)
	inVariable := newFixtureWith(t, sdktest.Options{Home: home, HostConfig: hostConfig, Env: []string{"SPINDLE_LOG_LEVEL=trace"}})
	for _, f := range []*threadFixture{inURL, inVariable} {
		f.runTurns("one")
		seen, failure := f.CallJSON("command/exec",
			`{"command":["sh","-c","env | grep -v ^SPINDLE_TEST_"],"sandboxPolicy":{"type":"dangerFullAccess"}}`)
		assert.Equal(t, "the command's failure", failure == nil, true)
		assert.Contains(t, string(seen), "PATH=")
		assert.Equal(t, "a leak to a command", strings.Contains(string(seen), password), false)
		assert.Equal(t, "a leak to the log", strings.Contains(f.Stderr(), password), false)
	}
	address.User = url.UserPassword(address.User.Username(), "sesame")
	f := newFixtureOn(t, address.String())
	rejection := sdktest.CallErrorKind(f, protocol.ThreadList, protocol.ThreadListParams{}, "storeFailed", "password authentication failed")
	assert.Equal(t, "a leak of an incorrect password", strings.Contains(rejection.Message+f.Stderr(), "sesame"), false)
}

func TestOpen_RejectsNewerPostgresFormat(t *testing.T) {
	t.Parallel()
	f := newFixtureOn(t, newPostgres(t))
	f.runTurns("one")
	_, err := openStore(t, f.Home).Exec("INSERT INTO migrations VALUES (99)")
	assert.NoError(t, err)
	f.restart()
	sdktest.CallErrorKind(f, protocol.ThreadList, protocol.ThreadListParams{}, "storeTooNew", "upgrade Spindle")
}
