package exec_test

import (
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestSandbox_OtherHostsOpenPortIsClosed(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{})
	other := sdktest.Listen(t, sdktest.Options{HostConfig: "plugins: {}"})
	_, port, _ := strings.CutLast(other.Address(), ":")
	connect := func(policy protocol.SandboxPolicy) protocol.CommandExecResponse {
		return sdktest.Call(s, protocol.CommandExec, newScriptParams(policy, "bash -c ': </dev/tcp/127.0.0.1/"+port+"'"))
	}
	assert.Equal(t, "exit code outside the sandbox", connect(fullAccess).ExitCode, 0)
	assert.Contains(t, connect(&protocol.SandboxPolicyReadOnly{NetworkAccess: true}).Stderr, "Permission denied")
}
