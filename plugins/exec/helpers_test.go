package exec_test

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

var (
	fullAccess = &protocol.SandboxPolicyDangerFullAccess{}
	readOnly   = &protocol.SandboxPolicyReadOnly{}

	// workspaceOnly excludes /tmp, since the tests' other directories are in it.
	workspaceOnly = &protocol.SandboxPolicyWorkspaceWrite{ExcludeSlashTmp: true, ExcludeTmpdirEnvVar: true}
)

var sandboxCheck struct {
	sync.Once
	err *protocol.Error
}

// requireSandbox fails the test with the cause if this machine cannot enforce workspace-write.
func requireSandbox(t *testing.T) {
	t.Helper()
	sandboxCheck.Do(func() {
		_, sandboxCheck.err = sdktest.Start(t, sdktest.Options{}).CallJSON(protocol.CommandExec.Name,
			sdktest.JSON(t, newScriptParams(workspaceOnly, ":")))
	})
	if sandboxCheck.err != nil {
		t.Fatalf("this test needs user namespaces: %s", sandboxCheck.err.Message)
	}
}

func newScriptParams(policy protocol.SandboxPolicy, text string) protocol.CommandExecParams {
	return protocol.CommandExecParams{Command: []string{"sh", "-c", text}, SandboxPolicy: policy, DisableTimeout: true}
}

// runningCommand is a command/exec request with a pending reply.
type runningCommand struct {
	t       *testing.T
	conn    *sdktest.Conn
	id      string
	pending client.Pending
}

func beginCommand(t *testing.T, conn *sdktest.Conn, id string, params protocol.CommandExecParams) *runningCommand {
	t.Helper()
	params.ProcessID, params.StreamStdoutStderr = &id, true
	pending, err := conn.Client.Begin(protocol.CommandExec.Name, protocol.Raw(sdktest.JSON(t, params)))
	assert.NoError(t, err)
	return &runningCommand{t, conn, id, pending}
}

func (r *runningCommand) getOutput() string {
	var text []byte
	for _, delta := range sdktest.Notifications(r.conn, protocol.CommandExecOutputDeltaEvent) {
		if delta.ProcessID == r.id {
			text = append(text, delta.DeltaBase64...)
		}
	}
	return string(text)
}

func (r *runningCommand) waitForOutput(substring string) {
	r.t.Helper()
	sdktest.WaitUntil(r.t, "the output "+substring, func() bool { return strings.Contains(r.getOutput(), substring) })
}

func (r *runningCommand) closeStdin() {
	r.t.Helper()
	sdktest.Call(r.conn, protocol.CommandExecWrite, protocol.CommandExecWriteParams{ProcessID: r.id, CloseStdin: true})
}

func (r *runningCommand) waitForResponse() (response protocol.CommandExecResponse) {
	r.t.Helper()
	result, err := r.pending.Wait(r.t.Context())
	assert.NoError(r.t, err)
	assert.NoError(r.t, protocol.Decode(result, &response))
	return response
}

// livenessFIFO is a FIFO that a command's processes hold open. It shows whether any of them is alive, in any PID namespace.
type livenessFIFO struct {
	t    *testing.T
	path string
}

func newLivenessFIFO(t *testing.T, dir string) livenessFIFO {
	l := livenessFIFO{t, filepath.Join(dir, "lifeline")}
	assert.NoError(t, syscall.Mkfifo(l.path, 0o666))
	return l
}

// getTreeScript returns a script that prints "up" once it has a child, and a grandchild in another process group.
func (l livenessFIFO) getTreeScript() string {
	return "exec 9<>" + l.path + `; sleep 600 & bash -mc 'sleep 600 & echo up; wait' 2>/dev/null; wait`
}

func (l livenessFIFO) isOpen() bool {
	file, err := os.OpenFile(l.path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	if err == nil {
		assert.NoError(l.t, file.Close())
	}
	return err == nil
}

func (l livenessFIFO) waitUntilClosed() {
	l.t.Helper()
	sdktest.WaitUntil(l.t, "every process to end", func() bool { return !l.isOpen() })
}

func listen(t *testing.T, network, address string) string {
	t.Helper()
	listener, err := net.Listen(network, address)
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, listener.Close()) })
	return listener.Addr().String()
}

func listNames(t *testing.T, dir string) string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	assert.NoError(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}
