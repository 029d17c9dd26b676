//go:build interop

package interop

import (
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func (f *remoteThread) listWorkspace() (names []string) {
	entries, err := os.ReadDir(f.work)
	assert.NoError(f.t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestRemotePatch_DoesNotWriteThroughHardLink(t *testing.T) {
	t.Parallel()
	f := startRemoteThread(t)
	assert.NoError(t, os.Link(f.work+"/run.sh", f.work+"/../outside"))
	f.assertStepOutput(newPatchStep("*** Update File: run.sh\n+two"), "Success")
	assert.Equal(t, "the file", sdktest.ReadFile(t, f.work+"/run.sh"), "one\r\ntwo\r\n")
	assert.Equal(t, "its link outside", sdktest.ReadFile(t, f.work+"/../outside"), "one\r\n")
	info, err := os.Stat(f.work + "/run.sh")
	assert.NoError(t, err)
	assert.Equal(t, "mode", info.Mode(), 0o755)
	assert.Equal(t, "workspace", f.listWorkspace(), []string{"run.sh"})
}

func TestRemotePatch_KeepsFileSavedDuringApproval(t *testing.T) {
	t.Parallel()
	f := startRemoteThread(t)
	threadID := f.StartThread(protocol.ThreadStartParams{
		Sandbox: new(protocol.SandboxModeReadOnly), ApprovalPolicy: protocol.AskForApprovalOnRequest,
		Environments: []protocol.TurnEnvironmentParams{{EnvironmentID: "remote", Cwd: f.work}},
	})
	for name, body := range map[string]string{
		"added": "*** Add File: added\n+x", "run.sh": "*** Delete File: run.sh", "moved": "*** Update File: run.sh\n*** Move to: moved",
	} {
		f.model.Reply(newPatchStep(body))
		f.model.Reply(scripted.Say("done"))
		turnID := f.StartTurn(threadID, "go")
		request := sdktest.AwaitRequest(f, protocol.ItemFileChangeRequestApproval)
		sdktest.WriteFile(t, f.work+"/"+name, "saved\n")
		request.Answer(protocol.FileChangeRequestApprovalResponse{Decision: protocol.FileChangeApprovalDecisionAccept})
		f.AwaitTurn(turnID)
		requests := f.model.Requests()
		assert.Contains(t, requests[len(requests)-1].Last().Text(), "patch not applied", name)
		assert.Equal(t, name, sdktest.ReadFile(t, f.work+"/"+name), "saved\n")
	}
	f.assertStepOutput(newPatchStep("*** Add File: added\n+x"), "M added")
}

// responseHook calls beforeWrite before it forwards each part of the server's output.
type responseHook struct {
	io.Writer
	beforeWrite func()
}

func (h responseHook) Write(data []byte) (int, error) {
	h.beforeWrite()
	return h.Writer.Write(data)
}

func startHookedRelay(t *testing.T, server string, beforeResponse func()) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, listener.Close()) })
	relay := func(client net.Conn) {
		defer client.Close()
		upstream, err := net.Dial("tcp", strings.TrimPrefix(server, "ws://"))
		if err != nil {
			return
		}
		defer upstream.Close()
		go func() { _, _ = io.Copy(upstream, client) }()
		_, _ = io.Copy(responseHook{client, beforeResponse}, upstream)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return "ws://" + listener.Addr().String()
}

func TestRemotePatch_UndoneAfterKill(t *testing.T) {
	t.Parallel()
	f := startRemoteThread(t)
	var reached atomic.Bool
	killed := make(chan struct{})
	environment := protocol.EnvironmentAddParams{EnvironmentID: "remote", ExecServerURL: startHookedRelay(t, f.serverURL, func() {
		if _, err := os.Stat(f.work + "/d/second"); err == nil {
			reached.Store(true)
			<-killed
		}
	})}
	sdktest.Call(f, protocol.EnvironmentAdd, environment)
	f.model.Reply(newPatchStep("*** Update File: run.sh\n+two\n*** Add File: d/second\n+x\n*** Add File: third\n+x"))
	f.StartTurn(f.id, "go")
	sdktest.WaitUntil(t, "the second file", reached.Load)
	f.KillPlugin("exec")
	f.Kill()
	close(killed)
	assert.Equal(t, "the file after the kill", sdktest.ReadFile(t, f.work+"/run.sh"), "one\r\ntwo\r\n")

	f.Server = f.Restart()
	sdktest.Call(f, protocol.EnvironmentAdd, environment)
	f.id = f.StartThread(protocol.ThreadStartParams{Environments: []protocol.TurnEnvironmentParams{{EnvironmentID: "remote", Cwd: f.work}}})
	f.assertStepOutput(scripted.Run(`echo "[$(wc -l < run.sh)]"`), "[1]")
	assert.Equal(t, "workspace", f.listWorkspace(), []string{"run.sh"})
}
