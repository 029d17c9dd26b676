package exec_test

import (
	"fmt"
	"os"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestEscalatedCommand_KeepsOnlyDenials(t *testing.T) {
	t.Parallel()
	requireSandbox(t)
	outside := t.TempDir()
	home := t.TempDir()
	sdktest.WriteFile(t, outside+"/parent/private/file", "hidden text")
	sdktest.WriteFile(t, home+"/rules/default.rules", `prefix_rule(pattern=["sh"], decision="allow")`)
	model := sdktest.NewModel(t)
	s := sdktest.Start(t, sdktest.Options{Home: home, Model: model, Config: fmt.Sprintf(`default_permissions = "dev"
[permissions.dev]
extends = ":read-only"
filesystem = { "%s/parent/private" = "deny" }
`, outside)})
	sdktest.WriteFile(t, s.Work+"/build.sh", fmt.Sprintf(`cd %[1]s
		touch written && git init -q repository && %[2]s dial tcp %[3]s && %[2]s dial unix %[4]s && echo "full access"
		cat parent/private/file /proc/%[5]d/root$PWD/parent/private/file /proc/$PPID/task/*/root$PWD/parent/private/file
		umount parent/private; unshare -rm sh -c 'umount parent/private; cat parent/private/file'
		echo changed >parent/private/file; mv parent moved; cat moved/private/file
	`, outside, sdktest.Build(t, "spindle/plugins/exec/testdata/probe"), listen(t, "tcp", "127.0.0.1:0"), listen(t, "unix", outside+"/s"),
		os.Getpid()))
	a := &agentFixture{Server: s, model: model, threadID: s.StartThread(protocol.ThreadStartParams{})}
	output := a.runToolCalls(scripted.Run("sh build.sh"))
	assert.Contains(t, output, "full access")
	assert.NotContains(t, output, "hidden text")
	assert.Equal(t, "denied file", sdktest.ReadFile(t, outside+"/parent/private/file"), "hidden text")
}
