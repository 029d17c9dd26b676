//go:build interop

package interop

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// startExecServer runs Codex's own exec-server, and returns its address.
func startExecServer(t *testing.T, home, listen string) (address string, stop func()) {
	server := exec.Command(getPeerBinary(t), "exec-server", "--listen", listen)
	server.Dir, server.Env = home, append(os.Environ(), "CODEX_HOME="+home, "LOCATION=remote", "REMOTE_TOKEN=secret", "db_password=secret")
	output, err := server.StdoutPipe()
	assert.NoError(t, err)
	assert.NoError(t, server.Start())
	stop = sync.OnceFunc(func() {
		assert.NoError(t, server.Process.Kill())
		_ = server.Wait() // it was killed
	})
	t.Cleanup(stop)
	address, err = bufio.NewReader(output).ReadString('\n')
	assert.NoError(t, err)
	return strings.TrimSpace(address), stop
}

// remoteThread is a thread whose tools run on an exec-server.
type remoteThread struct {
	*sdktest.Server
	t                     *testing.T
	model                 *scripted.Model
	id                    string
	work, home, serverURL string
	stopServer            func()
}

func startRemoteThread(t *testing.T) *remoteThread {
	cache, err := os.UserCacheDir() // Codex requires a home outside /tmp
	assert.NoError(t, err)
	home, err := os.MkdirTemp(cache, "spindle-exec-server-")
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(home)) })
	f := &remoteThread{t: t, model: sdktest.NewModel(t), work: filepath.Join(t.TempDir(), "remote work"), home: home}
	sdktest.WriteFile(t, f.work+"/run.sh", "one\r\n")
	assert.NoError(t, os.Chmod(f.work+"/run.sh", 0o755))
	f.serverURL, f.stopServer = startExecServer(t, home, "ws://127.0.0.1:0")

	f.Server = sdktest.Start(t, sdktest.Options{
		Model:  f.model,
		Env:    []string{"LOCAL_ONLY=value"},
		Config: "[sandbox_workspace_write]\nexclude_slash_tmp = true\nexclude_tmpdir_env_var = true\n",
	})
	sdktest.Call(f, protocol.EnvironmentAdd, protocol.EnvironmentAddParams{EnvironmentID: "remote", ExecServerURL: f.serverURL})
	f.id = f.StartThread(protocol.ThreadStartParams{
		Sandbox: new(protocol.SandboxModeWorkspaceWrite), ApprovalPolicy: protocol.AskForApprovalNever,
		Environments: []protocol.TurnEnvironmentParams{{EnvironmentID: "remote", Cwd: f.work}},
	})
	return f
}

func (f *remoteThread) assertStepOutput(step scripted.Step, expected string) {
	f.t.Helper()
	f.model.Reply(step)
	f.model.Reply(scripted.Say("done"))
	f.RunTurn(f.id, "go")
	requests := f.model.Requests()
	assert.Contains(f.t, requests[len(requests)-1].Last().Text(), expected)
}

func (f *remoteThread) assertFilesMissing(paths ...string) {
	f.t.Helper()
	for _, path := range paths {
		if _, err := os.Lstat(filepath.Join(f.work, path)); err == nil {
			f.t.Errorf("%s exists", path)
		}
	}
}

func newPatchStep(body string) scripted.Step {
	return scripted.Patch("*** Begin Patch\n" + body + "\n*** End Patch")
}

func TestExecServer_RunsCommands(t *testing.T) {
	t.Parallel()
	f := startRemoteThread(t)
	info := sdktest.Call(f, protocol.EnvironmentInfo, protocol.EnvironmentInfoParams{EnvironmentID: "remote"})
	status := sdktest.Call(f, protocol.EnvironmentStatus, protocol.EnvironmentStatusParams{EnvironmentID: "remote"})
	assert.Equal(t, "working directory", *info.Cwd, "file://"+f.home)
	assert.Equal(t, "status", status.Status, protocol.EnvironmentStatusKindReady)
	sdktest.WriteFile(t, f.home+"/auth.json", "secret")
	f.assertStepOutput(scripted.Run(`touch inside && echo "[$LOCATION,$REMOTE_TOKEN$db_password,$LOCAL_ONLY,$PWD]"`),
		"[remote,,,"+f.work+"]")
	sdktest.WriteFile(t, f.home+"/config.toml", "# secret")
	f.assertStepOutput(scripted.Run("touch ../outside"), "Read-only file system")
	f.assertStepOutput(scripted.Run(`echo "[$(cat $CODEX_HOME/auth.json $CODEX_HOME/config.toml)]"`), "[]")
	f.assertStepOutput(scripted.Run("exit 7"), "code 7")

	f.assertStepOutput(
		scripted.CallTool("exec_command", `{"cmd":"read x; echo got $x; sleep 600","tty":true,"login":false,"yield_time_ms":250}`),
		"session ID",
	)
	terminals := sdktest.Call(f, protocol.ThreadBackgroundTerminalsList, protocol.ThreadBackgroundTerminalsListParams{ThreadID: f.id})
	id := terminals.Data[0].ProcessID
	f.assertStepOutput(scripted.CallTool("write_stdin", fmt.Sprintf(`{"session_id":%s,"chars":"it\n","yield_time_ms":250}`, id)),
		"session ID")
	sdktest.Await(f, protocol.ItemCommandExecutionOutputDeltaEvent, func(n protocol.CommandExecutionOutputDeltaNotification) bool {
		return strings.Contains(n.Delta, "got it")
	})
	sdktest.Call(f, protocol.ThreadBackgroundTerminalsClean, protocol.ThreadBackgroundTerminalsCleanParams{ThreadID: f.id})
	sdktest.Await(f, protocol.ItemCompletedEvent, func(n protocol.ItemCompletedNotification) bool {
		command, ok := n.Item.(*protocol.ThreadItemCommandExecution)
		return ok && protocol.Deref(command.ExitCode) == -1
	})
}

func TestRemotePatch_Applies(t *testing.T) {
	t.Parallel()
	f := startRemoteThread(t)
	f.assertStepOutput(newPatchStep("*** Update File: run.sh\n*** Move to: bin/run.sh\n+two\n*** Add File: empty"), "Success")
	info, err := os.Stat(f.work + "/bin/run.sh")
	assert.NoError(t, err)
	assert.Equal(t, "mode", info.Mode(), 0o755)
	assert.Equal(t, "moved file", sdktest.ReadFile(t, f.work+"/bin/run.sh"), "one\r\ntwo\r\n")
	assert.NoError(t, os.Symlink("../outside", f.work+"/dangling"))
	f.assertStepOutput(newPatchStep("*** Add File: d/first\n+x\n*** Add File: dangling\n+x"), "Read-only file system")
	f.assertStepOutput(newPatchStep("*** Add File: .git/config\n+x"), "patch")
	f.assertStepOutput(newPatchStep("*** Add File: ../outside\n+x"), "patch")
	f.assertFilesMissing("run.sh", "d", "../outside", ".git/config")
}

func TestRemotePatch_ApprovedWriteOutsideSandbox(t *testing.T) {
	t.Parallel()
	f := startRemoteThread(t)
	id := f.StartThread(protocol.ThreadStartParams{
		Sandbox: new(protocol.SandboxModeWorkspaceWrite), ApprovalPolicy: protocol.AskForApprovalOnRequest,
		Environments: []protocol.TurnEnvironmentParams{{EnvironmentID: "remote", Cwd: f.work}},
	})
	f.model.Reply(newPatchStep("*** Update File: run.sh\n*** Move to: ../outside/run.sh"))
	f.model.Reply(scripted.Say("done"))
	turn := f.StartTurn(id, "go")
	sdktest.AwaitRequest(
		f,
		protocol.ItemFileChangeRequestApproval,
	).Answer(
		protocol.FileChangeRequestApprovalResponse{Decision: protocol.FileChangeApprovalDecisionAccept},
	)
	f.AwaitTurn(turn)
	assert.Contains(t, f.model.Requests()[1].Last().Text(), "Success")
	assert.Equal(t, "moved file", sdktest.ReadFile(t, f.work+"/../outside/run.sh"), "one\r\n")
	f.assertFilesMissing("run.sh")
}

// startDroppingRelay forwards connections to server. It drops the first one that carries a response after file exists.
func startDroppingRelay(t *testing.T, server, file string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, listener.Close()) })
	var hasDropped atomic.Bool
	relay := func(downstream net.Conn) {
		defer downstream.Close()
		upstream, err := net.Dial("tcp", strings.TrimPrefix(server, "ws://"))
		if err != nil {
			return
		}
		defer upstream.Close()
		go func() { _, _ = io.Copy(upstream, downstream) }()
		for buffer := make([]byte, 1<<16); ; {
			n, err := upstream.Read(buffer)
			_, statErr := os.Stat(file)
			if err != nil {
				return
			}
			if statErr == nil {
				wasDropped := hasDropped.Swap(true)
				if !wasDropped {
					return
				}
			}
			_, _ = downstream.Write(buffer[:n]) // after a write error, the next read fails too
		}
	}
	go func() {
		for downstream, err := listener.Accept(); err == nil; downstream, err = listener.Accept() {
			go relay(downstream)
		}
	}()
	return "ws://" + listener.Addr().String()
}

func TestRemotePatch_UndoneAfterDisconnect(t *testing.T) {
	t.Parallel()
	f := startRemoteThread(t)
	sdktest.Call(f, protocol.EnvironmentAdd,
		protocol.EnvironmentAddParams{EnvironmentID: "remote", ExecServerURL: startDroppingRelay(t, f.serverURL, f.work+"/d/second")})
	f.assertStepOutput(newPatchStep("*** Update File: run.sh\n+two\n*** Add File: d/second\n+x\n*** Add File: third\n+x"),
		"is disconnected")
	f.assertFilesMissing("d", "third")
	assert.Equal(t, "the first file", sdktest.ReadFile(t, f.work+"/run.sh"), "one\r\n")
}

func TestExecServer_DisconnectFailsOnlyToolCall(t *testing.T) {
	t.Parallel()
	f := startRemoteThread(t)
	f.model.Reply(scripted.Run("echo up; sleep 600"))
	f.model.Reply(scripted.Say("done"))
	turn := f.StartTurn(f.id, "go")
	sdktest.Await(f, protocol.ItemCommandExecutionOutputDeltaEvent)
	f.stopServer()
	assert.Equal(t, "turn status", f.AwaitTurn(turn).Status, protocol.TurnStatusCompleted)
	assert.Contains(t, f.model.Requests()[1].Last().Text(), "environment `remote` is disconnected")
	sdktest.Await(f, protocol.ThreadEnvironmentDisconnectedEvent)

	startExecServer(t, f.home, f.serverURL)
	f.assertStepOutput(scripted.Run("echo $LOCATION host"), "remote host")
	sdktest.Await(f, protocol.ThreadEnvironmentConnectedEvent)
	f.KillPlugin("exec")
	f.assertStepOutput(scripted.Run("echo $LOCATION host"), "remote host")
}
