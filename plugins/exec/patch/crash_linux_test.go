package patch_test

import (
	"encoding/base64"
	"maps"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// crashTest kills a plugin at each of its file operations in turn, and checks the files after the next start.
type crashTest struct {
	plugin        string
	before, after fileTree

	// start launches a server and its plugin. send starts the operation, and returns a check for its completion.
	start func(t *testing.T) (server *sdktest.Server, send func() (isDone func() bool))
}

func (c crashTest) run(t *testing.T) {
	partialCount := 0
	for callCount, killed := 0, true; killed && !t.Failed(); callCount++ {
		t.Run("", func(t *testing.T) {
			server, send := c.start(t)
			startedCount := 0
			tr := startTracer(t, server.PluginPID(c.plugin), server.PID(), func() bool {
				startedCount++
				return startedCount > callCount
			})
			isDone := send()
			sdktest.WaitUntil(t, "the kill or the reply", func() bool { return tr.killed.Load() || isDone() })
			killed = tr.killed.Load()
			if !killed {
				assert.Equal(t, "files without a kill", readTree(t, server.Work), c.after)
				server.Stop()
			}
			<-tr.done
			if !c.isAllOrNothing(readTree(t, server.Work)) {
				partialCount++
			}
			c.checkRecovery(t, server, []string{"fs", "exec"}[callCount%2])
		})
	}
	if partialCount == 0 {
		t.Error("no kill interrupted the operation")
	}
}

func (c crashTest) isAllOrNothing(files fileTree) bool {
	return maps.Equal(files, c.before) || maps.Equal(files, c.after)
}

func (c crashTest) checkRecovery(t *testing.T, crashed *sdktest.Server, plugin string) {
	hostConfig := "plugins:\n  " + plugin + ": {bundled: " + plugin + "}\n"
	server := sdktest.Start(t, sdktest.Options{Home: crashed.Home, Work: crashed.Work, HostConfig: hostConfig})
	if plugin == "fs" {
		sdktest.Call(server, protocol.FsReadDirectory, protocol.FsReadDirectoryParams{Path: server.Work})
	} else {
		sdktest.Call(server, protocol.EnvironmentInfo, protocol.EnvironmentInfoParams{EnvironmentID: "local"})
	}
	files := readTree(t, server.Work)
	if !c.isAllOrNothing(files) {
		t.Errorf("the files are neither all old nor all new: %.40q", files)
	}
	if maps.Equal(files, c.before) {
		_, err := os.Stat(server.Work + "/new")
		assert.Equal(t, "the new directory is absent", os.IsNotExist(err), true)
	}
	journal, _ := os.ReadDir(server.Home + "/spindle/journal") // the kill can precede its creation
	assert.Equal(t, "files in the journal", len(journal), 0)
}

// preparePatch starts the exec plugin, and returns a function that sends the patch.
func (f *agentFixture) preparePatch(t *testing.T, body string) (send func() (isDone func() bool)) {
	sdktest.Call(f, protocol.EnvironmentInfo, protocol.EnvironmentInfoParams{EnvironmentID: "local"})
	return func() func() bool {
		f.scriptPatch(body)
		f.beginTurn(t)
		return func() bool { return len(sdktest.Notifications(f, protocol.TurnCompletedEvent)) > 0 }
	}
}

func TestPatch_KillAtEveryStepOfOneFile(t *testing.T) {
	t.Parallel()
	before := fileTree{"f": "a\n"}
	crashTest{
		plugin: "exec",
		before: before,
		after:  fileTree{"f": "b\n"},
		start: func(t *testing.T) (*sdktest.Server, func() func() bool) {
			f := startAgent(t, protocol.SandboxModeWorkspaceWrite, before)
			return f.Server, f.preparePatch(t, "*** Update File: f\n-a\n+b")
		},
	}.run(t)
}

func TestPatch_KillAtEveryStep(t *testing.T) {
	t.Parallel()
	files := fileTree{"updated": "a\n", "moved": "b\n", "linked": "c\nd\n"}
	const body = "*** Update File: updated\n+A\n*** Update File: moved\n*** Move to: new/moved\n*** Update File: linked\n-c\n-d\n+C"
	crashTest{
		plugin: "exec",
		before: fileTree{"updated": "a\n", "moved": "b\n", "linked": "c\nd\n", "twin": "c\nd\n"},
		after:  fileTree{"updated": "a\nA\n", "new/moved": "b\n", "linked": "C\n", "twin": "C\n"},
		start: func(t *testing.T) (*sdktest.Server, func() func() bool) {
			f := startAgent(t, protocol.SandboxModeDangerFullAccess, files)
			assert.NoError(t, os.Link(f.Work+"/linked", f.Work+"/twin"))
			return f.Server, f.preparePatch(t, body)
		},
	}.run(t)
}

// startInterruptedMove arranges a kill after the first of two moved files has its new name.
func startInterruptedMove(t *testing.T, f *agentFixture, killHost bool) *tracer {
	assert.Contains(t, f.runPatch("*** Add File: a\n+1\n*** Add File: b\n+2"), "Success")
	pluginPID := f.PluginPID("exec")
	otherPID := pluginPID
	if killHost {
		otherPID = f.PID()
	}
	f.scriptPatch("*** Update File: a\n*** Move to: c\n*** Update File: b\n*** Move to: d")
	return startTracer(t, pluginPID, otherPID, func() bool {
		_, err := os.Stat(f.Work + "/c")
		return err == nil
	})
}

func TestPatch_PluginDies(t *testing.T) {
	t.Parallel()
	f := startAgent(t, protocol.SandboxModeDangerFullAccess, nil)
	startInterruptedMove(t, f, false)
	assert.Contains(t, f.awaitToolOutput(f.StartTurn(f.threadID, "go")), "either all of it or none of it")
	sdktest.Call(f, protocol.FsReadDirectory, protocol.FsReadDirectoryParams{Path: f.Work})
	assert.Equal(t, "files", readTree(t, f.Work), fileTree{"a": "1\n", "b": "2\n"})
}

func TestPatch_RecoveredByRunningHost(t *testing.T) {
	t.Parallel()
	f := startAgent(t, protocol.SandboxModeDangerFullAccess, nil)
	other := sdktest.Start(t, sdktest.Options{Home: f.Home, Work: f.Work})
	listFiles := protocol.CommandExecParams{Command: []string{"ls", "-A"}, SandboxPolicy: &protocol.SandboxPolicyDangerFullAccess{}}
	sdktest.Call(other, protocol.CommandExec, listFiles)
	tr := startInterruptedMove(t, f, true)
	f.beginTurn(t)
	sdktest.WaitUntil(t, "the kill", tr.killed.Load)
	<-tr.done
	assert.Equal(t, "the first file after the kill", readTree(t, f.Work)["c"], "1\n")
	assert.Equal(t, "files", sdktest.Call(other, protocol.CommandExec, listFiles).Stdout, "a\nb\n")
}

// beginTurn does not wait for the reply, which a kill can precede.
func (f *agentFixture) beginTurn(t *testing.T) {
	params := protocol.TurnStartParams{ThreadID: f.threadID, Input: sdktest.Text("go")}
	_, err := f.Client.Begin(protocol.TurnStart.Name, protocol.Raw(sdktest.JSON(t, params)))
	assert.NoError(t, err)
}

func TestWriteFile_KillAtEveryStepOfHardLinkedFile(t *testing.T) {
	t.Parallel()
	before, after := strings.Repeat("old\n", 20_000), strings.Repeat("NEW!\n", 20_000) // several writes each
	crashTest{
		plugin: "fs",
		before: fileTree{"linked": before, "twin": before},
		after:  fileTree{"linked": after, "twin": after},
		start: func(t *testing.T) (*sdktest.Server, func() func() bool) {
			server := sdktest.Start(t, sdktest.Options{
				Work: createTree(t, fileTree{"linked": before}), HostConfig: "plugins:\n  fs: {bundled: fs}\n",
			})
			assert.NoError(t, os.Link(server.Work+"/linked", server.Work+"/twin"))
			sdktest.Call(server, protocol.FsReadDirectory, protocol.FsReadDirectoryParams{Path: server.Work})
			return server, func() func() bool {
				params := protocol.FsWriteFileParams{
					Path: server.Work + "/linked", DataBase64: base64.StdEncoding.EncodeToString([]byte(after)),
				}
				pending, err := server.Client.Begin(protocol.FsWriteFile.Name, protocol.Raw(sdktest.JSON(t, params)))
				assert.NoError(t, err)
				var replied atomic.Bool
				go func() {
					_, err := pending.Wait(t.Context())
					replied.Store(err == nil)
				}()
				return replied.Load
			}
		},
	}.run(t)
}
