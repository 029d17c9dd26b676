package exec_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestCommandExec_WorkingDirectoryAndVariables(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{Env: []string{"INHERITED=1", "DROPPED=1"}})
	sdktest.WriteFile(t, s.Work+"/sub/café", "")
	for _, policy := range []protocol.SandboxPolicy{nil, fullAccess} {
		params := newScriptParams(policy, `cat; echo *; echo "$INHERITED,$DROPPED,$ADDED"; printf 'a\377' >&2; exit 3`)
		params.Cwd, params.Env = new("sub"), map[string]*string{"DROPPED": nil, "ADDED": new("a=b c")}
		assert.Equal(t, "result", sdktest.Call(s, protocol.CommandExec, params),
			protocol.CommandExecResponse{ExitCode: 3, Stdout: "café\n1,,a=b c\n", Stderr: "a\uFFFD"})
	}
	assert.Contains(t, sdktest.Call(s, protocol.CommandExec, newScriptParams(nil, "echo $CODEX_SANDBOX_NETWORK_DISABLED; touch x")).Stdout,
		"1")
	assert.Equal(t, "directory after a command with the default policy", listNames(t, s.Work), "sub")
}

func TestRequests_Invalid(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{})
	beginCommand(t, s.Conn, "busy", newScriptParams(fullAccess, "echo up; exec sleep 600")).waitForOutput("up")
	for _, c := range []struct {
		method, params string
		code           int64
		text           string
	}{
		{"command/exec", `{"command":[]}`, -32600, "command must not be empty"},
		{"command/exec", `{"command":["true"],"tty":true}`, -32600, "requires a client-supplied processId"},
		{"command/exec", `{"command":["true"],"processId":"busy"}`, -32600, `duplicate active command/exec process id: "busy"`},
		{
			"command/exec", `{"command":["true"],"permissionProfile":":workspace","sandboxPolicy":{"type":"readOnly"}}`, -32600,
			"cannot be combined",
		},
		{"command/exec", `{"command":["true"],"timeoutMs":-1}`, -32602, "timeoutMs must be non-negative, got -1"},
		{"command/exec", `{"command":["true"],"timeoutMs":1,"disableTimeout":true}`, -32602, "both timeoutMs and disableTimeout"},
		{
			"command/exec", `{"command":["true"],"outputBytesCap":1,"disableOutputCap":true}`, -32602,
			"both outputBytesCap and disableOutputCap",
		},
		{"command/exec", `{"command":["true"],"size":{"rows":1,"cols":1}}`, -32602, "size requires tty: true"},
		{"command/exec", `{"command":["true"],"processId":"a","tty":true,"size":{"rows":0,"cols":1}}`, -32602, "must be greater than 0"},
		{"command/exec", `{"command":["no-such-program"]}`, -32603, "failed to spawn command: No such file or directory (os error 2)"},
		{
			"command/exec", `{"command":["true"],"cwd":"no-such-directory"}`, -32603,
			"failed to spawn command: No such file or directory (os error 2)",
		},
		{"command/exec", `{"command":["echo","a\u0000b"]}`, -32603, "NUL byte"},
		{"command/exec/write", `{"processId":"busy"}`, -32602, "requires deltaBase64 or closeStdin"},
		{"command/exec/write", `{"processId":"busy","deltaBase64":"!"}`, -32602, "invalid deltaBase64"},
		{"command/exec/write", `{"processId":"busy","deltaBase64":"aGk="}`, -32600, "stdin streaming is not enabled for this command/exec"},
		{"command/exec/resize", `{"processId":"busy","size":{"rows":1,"cols":1}}`, -32600, "process is not attached to a PTY"},
		{"command/exec/terminate", `{"processId":"x"}`, -32600, `no active command/exec for process id "x"`},
		{"process/spawn", `{"command":["true"],"cwd":"/","processHandle":""}`, -32600, "processHandle must not be empty"},
		{"process/spawn", `{"command":["/no/such"],"cwd":"/","processHandle":"a"}`, -32603, "failed to spawn process: No such file"},
		{"process/kill", `{"processHandle":"busy"}`, -32600, `no active process for process handle "busy"`},
		{"thread/backgroundTerminals/list", `{"threadId":"01a2d6bc-a822-7763-80b0-907af24f61fc"}`, -32600, "thread not found"},
		{"environment/add", `{"environmentId":"local","execServerUrl":""}`, -32600, "is reserved"},
		{"environment/info", `{"environmentId":"x"}`, -32600, "unknown environment id `x`"},
	} {
		_, rpcError := s.CallJSON(c.method, c.params)
		if rpcError == nil || rpcError.Code != c.code || !strings.Contains(rpcError.Message, c.text) {
			t.Errorf("%s %s returned %+v, expected %d %s", c.method, c.params, rpcError, c.code, c.text)
		}
	}
}

func TestCommandExec_OutputCap(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{})
	result := sdktest.Call(s, protocol.CommandExec, newScriptParams(nil, "head -c 50000000 /dev/zero | tr '\\0' x; echo end >&2"))
	assert.Equal(t, "stdout's length", len(result.Stdout), 1<<20)
	assert.Equal(t, "stderr", result.Stderr, "end\nspindle: stdout truncated to the first 1048576 of 50000000 bytes\n")

	params := newScriptParams(nil, "printf 0123456789; printf more; exit 4")
	params.OutputBytesCap = new(int64(4))
	assert.Equal(t, "reply", beginCommand(t, s.Conn, "capped", params).waitForResponse(),
		protocol.CommandExecResponse{ExitCode: 4, StdoutTruncated: true})
	assert.Equal(t, "deltas", sdktest.JSON(t, sdktest.Notifications(s, protocol.CommandExecOutputDeltaEvent)),
		`[{"capReached":true,"deltaBase64":"MDEyMw==","processId":"capped","stream":"stdout"}]`)
}

func TestCommandExec_DeltasPrecedeReply(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{})
	params := newScriptParams(nil, "cat")
	params.StreamStdin, params.DisableOutputCap = true, true
	cat := beginCommand(t, s.Conn, `an "id"`, params)
	var sent strings.Builder
	for i := range 8 {
		text := strings.Repeat(fmt.Sprint(i, "\xff\n"), 100_000)
		sent.WriteString(text)
		sdktest.Call(s, protocol.CommandExecWrite, protocol.CommandExecWriteParams{
			ProcessID: cat.id, DeltaBase64: new(base64.StdEncoding.EncodeToString([]byte(text))),
		})
	}
	cat.closeStdin()
	assert.Equal(t, "reply", cat.waitForResponse(), protocol.CommandExecResponse{})
	assert.Equal(t, "output", cat.getOutput(), sent.String())
}

func TestCommandExec_TerminateWithUnreadInput(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{})
	params := newScriptParams(nil, "exec sleep 600")
	params.StreamStdin = true
	command := beginCommand(t, s.Conn, "deaf", params)
	write := protocol.CommandExecWriteParams{ProcessID: "deaf", DeltaBase64: new(strings.Repeat("AAAA", 500_000)), CloseStdin: true}
	sdktest.Call(s, protocol.CommandExecWrite, write)
	sdktest.CallErrorKind(s, protocol.CommandExecWrite, write, "stdinUnavailable", "stdin is already closed")
	sdktest.Call(s, protocol.CommandExecTerminate, protocol.CommandExecTerminateParams{ProcessID: "deaf"})
	assert.Equal(t, "exit code", command.waitForResponse().ExitCode, 137)
}

func TestCommandExec_TerminalResizeAndEcho(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{})
	params := newScriptParams(nil, "stty size; read line; stty size; sleep 600")
	params.Tty = true
	shell := beginCommand(t, s.Conn, "tty", params)
	shell.waitForOutput("24 80\r\n")
	sdktest.Call(s, protocol.CommandExecResize, protocol.CommandExecResizeParams{
		ProcessID: "tty", Size: protocol.CommandExecTerminalSize{Rows: 40, Cols: 120},
	})
	sdktest.Call(s, protocol.CommandExecWrite, protocol.CommandExecWriteParams{ProcessID: "tty", DeltaBase64: new("aGkK")})
	shell.waitForOutput("hi\r\n40 120\r\n")
	sdktest.Call(s, protocol.CommandExecTerminate, protocol.CommandExecTerminateParams{ProcessID: "tty"})
	assert.Equal(t, "exit code", shell.waitForResponse().ExitCode, 137)
}

func TestCommandExec_KillsProcessTree(t *testing.T) {
	t.Parallel()
	for cause, terminate := range map[string]func(*sdktest.Server){
		"terminate": func(s *sdktest.Server) {
			sdktest.Call(s, protocol.CommandExecTerminate, protocol.CommandExecTerminateParams{ProcessID: "tree"})
		},
		"disconnect":   func(s *sdktest.Server) { s.Close() },
		"plugin death": func(s *sdktest.Server) { s.KillPlugin("exec") },
		"host death":   (*sdktest.Server).Kill,
	} {
		for _, policy := range []protocol.SandboxPolicy{fullAccess, workspaceOnly} {
			t.Run(fmt.Sprintf("%s/%T", cause, policy), func(t *testing.T) {
				t.Parallel()
				s := sdktest.Listen(t, sdktest.Options{})
				fifo := newLivenessFIFO(t, s.Work)
				beginCommand(t, s.Conn, "tree", newScriptParams(policy, fifo.getTreeScript())).waitForOutput("up")
				assert.Equal(t, "tree is alive", fifo.isOpen(), true)
				terminate(s)
				fifo.waitUntilClosed()
			})
		}
	}
}

func TestCommandExec_Timeout(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{})
	params := newScriptParams(nil, "sleep 600")
	params.DisableTimeout, params.TimeoutMs = false, new(int64(50))
	assert.Equal(t, "exit code", sdktest.Call(s, protocol.CommandExec, params).ExitCode, 124)
}

func TestCommandExec_ProcessIDsPerConnection(t *testing.T) {
	t.Parallel()
	s := sdktest.Listen(t, sdktest.Options{})
	other := s.Connect(sdktest.Options{})
	beginCommand(t, s.Conn, "same", newScriptParams(nil, "echo first; sleep 600")).waitForOutput("first")
	sdktest.CallErrorKind(other, protocol.CommandExecTerminate, protocol.CommandExecTerminateParams{ProcessID: "same"}, "unknownProcess",
		"no active")
	second := beginCommand(t, other, "same", newScriptParams(nil, "echo second"))
	second.waitForResponse()
	assert.Equal(t, "output", second.getOutput(), "second\n")
}

func TestProcessSpawn_Lifecycle(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{})
	spawn := protocol.ProcessSpawnParams{
		ProcessHandle: "p", Cwd: s.Work, Command: []string{"sh", "-c", "echo up; cat >file; exit 2"}, StreamStdin: true,
		StreamStdoutStderr: true,
	}
	sdktest.Call(s, protocol.ProcessSpawn, spawn)
	sdktest.CallErrorKind(s, protocol.ProcessSpawn, spawn, "duplicateProcess", `duplicate active process handle: "p"`)
	sdktest.Call(s, protocol.ProcessWriteStdin,
		protocol.ProcessWriteStdinParams{ProcessHandle: "p", DeltaBase64: new("aGkK"), CloseStdin: true})
	assert.Equal(t, "exit code", sdktest.Await(s, protocol.ProcessExitedEvent).ExitCode, 2)
	assert.Equal(t, "output", string(sdktest.Notifications(s, protocol.ProcessOutputDeltaEvent)[0].DeltaBase64), "up\n")
	assert.Equal(t, "file", sdktest.ReadFile(t, s.Work+"/file"), "hi\n")

	sdktest.Call(s, protocol.ProcessSpawn, protocol.ProcessSpawnParams{
		ProcessHandle: "p", Cwd: s.Work, Command: []string{"sh", "-c", "echo hello; sleep 600 &"},
		OutputBytesCap: protocol.Some(new(int64(2))),
	})
	exited := sdktest.Await(s, protocol.ProcessExitedEvent)
	assert.Equal(t, "report", fmt.Sprintln(exited.Stdout, exited.StdoutCapReached, *exited.OutputDrainTimedOut), "he true true\n")

	sdktest.Call(s, protocol.ProcessSpawn, protocol.ProcessSpawnParams{
		ProcessHandle: "p", Cwd: s.Work, Command: []string{"cat"}, Tty: true, TimeoutMs: protocol.Some[int64](nil),
	})
	sdktest.Call(s, protocol.ProcessResizePty, protocol.ProcessResizePtyParams{
		ProcessHandle: "p", Size: protocol.ProcessTerminalSize{Rows: 1, Cols: 1},
	})
	sdktest.Call(s, protocol.ProcessKill, protocol.ProcessKillParams{ProcessHandle: "p"})
	assert.Equal(t, "exit code", sdktest.Await(s, protocol.ProcessExitedEvent).ExitCode, 137)
}

func TestWindowsSandbox_Unsupported(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{})
	assert.Equal(t, "status", sdktest.Call(s, protocol.WindowsSandboxReadinessMethod, protocol.Empty{}).Status,
		protocol.WindowsSandboxReadinessNotConfigured)
	sdktest.Call(s, protocol.WindowsSandboxSetupStart, protocol.WindowsSandboxSetupStartParams{Mode: "elevated"})
	assert.Contains(t, *sdktest.Await(s, protocol.WindowsSandboxSetupCompletedEvent).Error, "WSL")
}
