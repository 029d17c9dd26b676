//go:build interop

// These tests need strace, and unprivileged user namespaces.

package thread_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// startWrapped starts a host on the SQLite file storePath. The shell command receives the host's command line as further
// arguments.
func startWrapped(t *testing.T, storePath, command string) *threadFixture {
	t.Helper()
	home, wrapper := t.TempDir(), filepath.Join(t.TempDir(), "wrapper")
	useStore(t, home, storePath)
	script := fmt.Appendf(nil, "#!/bin/sh\nexec %s %q \"$@\"\n", command, sdktest.Binary(t))
	syscall.ForkLock.RLock() // a child of another test must not inherit the open file, or executing it fails with ETXTBSY
	err := os.WriteFile(wrapper, script, 0o700)
	syscall.ForkLock.RUnlock()
	assert.NoError(t, err)
	return newFixtureWith(t, sdktest.Options{Home: home, Binary: wrapper})
}

// startTraced starts a host under strace, and returns a count of the completed fsyncs of its WAL.
func startTraced(t *testing.T, options string) (f *threadFixture, countSyncs func() int) {
	t.Helper()
	storePath, trace := filepath.Join(t.TempDir(), "threads.sqlite"), filepath.Join(t.TempDir(), "trace")
	const format = "strace -f --seccomp-bpf -qq -e signal=none -e trace=fsync,fdatasync -P %q -o %q %s"
	f = startWrapped(t, storePath, fmt.Sprintf(format, storePath+"-wal", trace, options))
	return f, func() int { return strings.Count(sdktest.ReadFile(t, trace), "= 0") }
}

func TestInteropSync_PrecedesEachAcknowledgement(t *testing.T) {
	t.Parallel()
	f, countSyncs := startTraced(t, "")
	id, _ := f.runTurns("one")
	call := func(method, members string) protocol.Raw {
		before := countSyncs()
		result := f.callJSON(method, `{"threadId":%q,%s}`, id, members)
		assert.Equal(t, "an fsync before the reply to "+method, countSyncs() > before, true)
		return result
	}
	const (
		input = `"input":[{"type":"text","text":"more"}]`
		items = `"items":[{"type":"message","role":"user","content":[{"type":"input_text","text":"more"}]}]`
	)
	call("thread/inject_items", items)
	call("thread/name/set", `"name":"A name"`)
	call("thread/goal/set", `"objective":"A goal","status":"paused"`)
	call("thread/attachment/add", `"attachmentType":"note","identityKey":"key","payload":1`)
	call("thread/fork", `"excludeTurns":true`)
	call("thread/rollback", `"numTurns":1`)
	released := make(chan struct{})
	defer close(released)
	f.model.Reply(scripted.Hold(released))
	turnID := protocol.Text(protocol.Member(protocol.Member(call("turn/start", input), "turn"), "id"))
	call("thread/inject_items", items)
	call("thread/queue/add", input+`,"clientUserMessageId":"queued"`)
	call("turn/steer", fmt.Sprintf(`%s,"expectedTurnId":%q`, input, turnID))
}

func TestInteropSync_OneForWholeTurn(t *testing.T) {
	t.Parallel()
	f, countSyncs := startTraced(t, "")
	id, _ := f.runTurns()
	sdktest.WaitUntil(t, "a turn that no checkpoint overlaps", func() bool {
		before := countSyncs()
		f.model.Reply(scripted.Say("one"), scripted.Say("two"), scripted.Say("three"))
		f.RunTurn(id, "count")
		return countSyncs() == before+1
	})
}

func TestInteropSync_DoesNotDelayModelRequest(t *testing.T) {
	t.Parallel()
	f, countSyncs := startTraced(t, "-e inject=fsync:delay_enter=500ms")
	id, _ := f.runTurns()
	var syncsAtRequest atomic.Int64
	f.model.Script(func(scripted.Request) []scripted.Step {
		syncsAtRequest.Store(int64(countSyncs()))
		return []scripted.Step{scripted.Say("done")}
	})
	sdktest.WaitUntil(t, "a model request that precedes the fsync", func() bool {
		syncsBefore, messageCount := countSyncs(), len(f.Messages())
		f.RunTurn(id, "hello")
		order := []string{"", "turn/started", "item/agentMessage/delta"}
		assert.Equal(t, "order", f.listMethodsSince(messageCount, order...), order)
		return syncsAtRequest.Load() == int64(syncsBefore)
	})
}

func TestInteropSync_SharedByConcurrentRequests(t *testing.T) {
	t.Parallel()
	f, countSyncs := startTraced(t, "-e inject=fsync:delay_enter=300ms")
	ids := make([]string, 12)
	for index := range ids {
		ids[index], _ = f.runTurns()
	}
	sdktest.WaitUntil(t, "requests that share fsyncs", func() bool {
		before := countSyncs()
		var requests sync.WaitGroup
		for _, id := range ids {
			requests.Go(func() {
				_, err := client.Call(t.Context(), f.Client, protocol.TurnStart, protocol.TurnStartParams{
					ThreadID: id, Input: sdktest.Text("hello"),
				})
				assert.Equal(t, "error", fmt.Sprint(err), "<nil>")
			})
		}
		requests.Wait()
		return countSyncs()-before <= len(ids)/2
	})
}

// startOnSmallDisk starts a host whose store is on an 8 MiB file system, and returns that file system's path.
func startOnSmallDisk(t *testing.T) (f *threadFixture, disk string) {
	t.Helper()
	dir := t.TempDir()
	const script = `mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"`
	mount := fmt.Sprintf(`unshare --map-current-user --keep-caps --mount sh -c '%s' %q`, script, dir)
	f = startWrapped(t, filepath.Join(dir, "threads.sqlite"), mount)
	return f, fmt.Sprintf("/proc/%d/root%s", f.PID(), dir)
}

func generateText(byteCount int) string {
	var text strings.Builder
	for text.Len() < byteCount {
		text.WriteString("zebra" + rand.Text())
	}
	return text.String()
}

// fillDisk uses all remaining space, as another program might.
func fillDisk(t *testing.T, disk string) {
	t.Helper()
	err := os.WriteFile(filepath.Join(disk, "filler"+rand.Text()), make([]byte, 8<<20), 0o600)
	assert.Contains(t, fmt.Sprint(err), "no space left")
}

func assertStoreErased(t *testing.T, f *threadFixture, disk string) {
	t.Helper()
	assert.NotContains(t, collectWarnings(f), "deleted")
	path := filepath.Join(disk, "threads.sqlite")
	assert.Equal(t, "text is left", strings.Contains(sdktest.ReadFile(t, path)+sdktest.ReadFile(t, path+"-wal"), "zebra"), false)
	assert.Equal(t, "under 512 KiB", measureStore(t, path) < 512<<10, true)
	id, _ := f.runTurns("again")
	assert.Equal(t, "a new thread", listItemTexts(f.readThread(id).Turns), []string{"again", "re: again"})
}

func TestInteropDelete_OnDiskFullOfThreads(t *testing.T) {
	t.Parallel()
	f, disk := startOnSmallDisk(t)
	var ids []string
	for {
		result, failure := f.CallJSON("thread/start", "{}")
		if failure == nil {
			ids = append(ids, protocol.Text(protocol.Member(protocol.Member(result, "thread"), "id")))
			params := fmt.Sprintf(`{"threadId":%q,"input":[{"type":"text","text":%q}]}`, ids[len(ids)-1], generateText(20<<10))
			result, failure = f.CallJSON("turn/start", params)
		}
		if failure != nil {
			assert.Equal(t, "kind", failure.Kind(), "storeFull")
			break
		}
		f.AwaitTurn(protocol.Text(protocol.Member(protocol.Member(result, "turn"), "id")))
	}
	fillDisk(t, disk)
	for _, id := range ids {
		f.deleteThread(id)
	}
	assertStoreErased(t, f, disk)
}

func TestInteropDelete_ImageLargerThanReserveOnFullDisk(t *testing.T) {
	t.Parallel()
	f, disk := startOnSmallDisk(t)
	id, _ := f.runTurns()
	other, _ := f.runTurns()
	image := generateImageURL(t, 2600)
	item := fmt.Sprintf(`{"type":"message","role":"user","content":[{"type":"input_image","image_url":%q}]}`, image)
	f.callJSON("thread/inject_items", `{"threadId":%q,"items":[%s]}`, id, item)
	f.deleteThread(other) // this truncates the WAL, so the next deletion cannot reuse its space
	fillDisk(t, disk)
	f.deleteThread(id)
	assertStoreErased(t, f, disk)
}
