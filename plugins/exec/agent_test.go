package exec_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
	"spindle/sdk/services"
)

// agentFixture is a server with a scripted model and one thread, through which tests call the exec plugin's private
// services.
type agentFixture struct {
	*sdktest.Server
	model    *scripted.Model
	threadID string
}

func startAgent(t *testing.T, config string, env ...string) *agentFixture {
	requireSandbox(t)
	a := &agentFixture{model: sdktest.NewModel(t)}
	config += "\n[sandbox_workspace_write]\nexclude_slash_tmp = true\nexclude_tmpdir_env_var = true\n"
	a.Server = sdktest.Start(t, sdktest.Options{Model: a.model, Config: config, Env: env})
	a.threadID = a.StartThread(protocol.ThreadStartParams{
		Sandbox: new(protocol.SandboxModeWorkspaceWrite), ApprovalPolicy: protocol.AskForApprovalNever,
	})
	return a
}

// runToolCalls runs a turn with one tool call for each step, and returns the output of the last call.
func (a *agentFixture) runToolCalls(steps ...scripted.Step) string {
	for _, step := range steps {
		a.model.Reply(step)
	}
	a.model.Reply(scripted.Say("done"))
	a.RunTurn(a.threadID, "go")
	requests := a.model.Requests()
	return requests[len(requests)-1].Last().Text()
}

func newPatchStep(body string) scripted.Step {
	return scripted.Patch("*** Begin Patch\n" + body + "\n*** End Patch")
}

func TestEnvironmentPolicy_FiltersSecrets(t *testing.T) {
	t.Parallel()
	const provider = "[model_providers.other]\nname = \"other\"\nbase_url = \"http://127.0.0.1:9\"\nenv_key = \"ODD_NAME\"\n"
	env := []string{"MY_API_KEY=1", "gh_token=2", "ODD_NAME=3", "PLAIN=4"}
	for policy, expected := range map[string]string{
		``:                               "[,,,4,]",
		`ignore_default_excludes = true`: "[1,2,3,4,]",
		`exclude = ["pl*"]`:              "[,,,,]",
		"inherit = \"core\"\nset = { SET = \"5\" }": "[,,,,5]",
	} {
		a := startAgent(t, provider+"[shell_environment_policy]\n"+policy, env...)
		assert.Contains(t, a.runToolCalls(scripted.Run(`echo "[$MY_API_KEY,$gh_token,$ODD_NAME,$PLAIN,$SET]"`)), expected)
	}
}

func TestAgentOutput_RetainsHeadAndTail(t *testing.T) {
	t.Parallel()
	a := startAgent(t, "")
	output := a.runToolCalls(scripted.Run("echo first; yes é | head -c 60000000; echo last"))
	assert.Contains(t, output, "first\né")
	assert.Contains(t, output, "é\nlast")
	streamed := 0
	for _, delta := range sdktest.Notifications(a, protocol.ItemCommandExecutionOutputDeltaEvent) {
		streamed += len(delta.Delta)
		assert.Equal(t, "a character is cut", strings.Contains(delta.Delta, "\uFFFD"), false)
	}
	if streamed < 1<<19 || streamed > 20<<20 {
		t.Errorf("%d bytes were streamed", streamed)
	}
}

func TestBackgroundTerminals_Terminate(t *testing.T) {
	t.Parallel()
	a := startAgent(t, "")
	fifo := newLivenessFIFO(t, a.Work)
	list := func() []protocol.ThreadBackgroundTerminal {
		return sdktest.Call(a, protocol.ThreadBackgroundTerminalsList,
			protocol.ThreadBackgroundTerminalsListParams{ThreadID: a.threadID}).Data
	}
	for _, terminate := range []func(id string){
		func(id string) {
			params := protocol.ThreadBackgroundTerminalsTerminateParams{ThreadID: a.threadID, ProcessID: id}
			assert.Equal(t, "terminated", sdktest.Call(a, protocol.ThreadBackgroundTerminalsTerminate, params).Terminated, true)
			assert.Equal(t, "terminated again", sdktest.Call(a, protocol.ThreadBackgroundTerminalsTerminate, params).Terminated, false)
			params.ProcessID = "word"
			sdktest.CallErrorKind(a, protocol.ThreadBackgroundTerminalsTerminate, params, protocol.KindInvalidParams,
				"invalid background terminal process id")
		},
		func(string) {
			sdktest.Call(a, protocol.ThreadBackgroundTerminalsClean, protocol.ThreadBackgroundTerminalsCleanParams{ThreadID: a.threadID})
			assert.Equal(t, "number of terminals", len(list()), 0)
		},
		func(string) {
			sdktest.Call(a, protocol.ThreadArchive, protocol.ThreadArchiveParams{ThreadID: a.threadID})
		},
	} {
		a.runToolCalls(scripted.CallTool("exec_command",
			fmt.Sprintf(`{"cmd":%q,"login":false,"tty":true,"yield_time_ms":250}`, "read go; "+fifo.getTreeScript())))
		terminals := list()
		if len(terminals) != 1 || terminals[0].Cwd != a.Work {
			t.Fatalf("the terminals are %+v", terminals)
		}
		a.runToolCalls(scripted.CallTool("write_stdin", `{"session_id":`+terminals[0].ProcessID+`,"chars":"\n","yield_time_ms":250}`))
		sdktest.WaitUntil(t, "the command to read its input", fifo.isOpen)
		terminate(terminals[0].ProcessID)
		fifo.waitUntilClosed()
	}
}

func TestTurnDiff_AccumulatesPatches(t *testing.T) {
	t.Parallel()
	a := startAgent(t, "")
	a.runToolCalls(newPatchStep("*** Add File: a.txt\n+one\n+two"),
		newPatchStep("*** Update File: a.txt\n*** Move to: b.txt\n one\n-two\n+three"))
	lastDiff := func() string {
		diffs := sdktest.Notifications(a, protocol.TurnDiffUpdatedEvent)
		return diffs[len(diffs)-1].Diff
	}
	assert.Equal(t, "diff", lastDiff(), "diff --git a/b.txt b/b.txt\nnew file mode 100644\nindex "+strings.Repeat("0", 40)+
		"..4c7442bcf5acd0f1e2a95fe4f12b12c6b779b585\n--- /dev/null\n+++ b/b.txt\n@@ -0,0 +1,2 @@\n+one\n+three\n")
	assert.Contains(t, a.runToolCalls(newPatchStep("*** Delete File: b.txt")), "D b.txt")
	assert.Contains(t, lastDiff(), "deleted file mode 100644")
}

func TestSandbox_AppliesToPatchesAndReads(t *testing.T) {
	t.Parallel()
	a, outside := startAgent(t, ""), t.TempDir()
	sdktest.WriteFile(t, a.Home+"/auth.json", `{"OPENAI_API_KEY":"dummy-token"}`)
	assert.NoError(t, os.Symlink(outside, a.Work+"/link"))
	assert.NoError(t, os.Symlink(a.Home+"/auth.json", a.Work+"/a.png"))
	for _, path := range []string{"link/new", outside + "/new", ".git/config", ".GIT/config", "sub/../.codex/config.toml"} {
		assert.Equal(t, "success of a patch to "+path,
			strings.Contains(a.runToolCalls(newPatchStep("*** Add File: fine\n+x\n*** Add File: "+path+"\n+x")), "Success"), false)
	}
	assert.Equal(t, "workspace", listNames(t, a.Work), "a.png link")
	assert.Equal(t, "directory outside", listNames(t, outside), "")
	assert.Contains(t, a.runToolCalls(newPatchStep("*** Update File: a.png\n*** Move to: copy")), "does not allow reading")
	sdktest.WriteFile(t, a.Home+"/auth.json.bak", "dummy-token")
	for _, name := range []string{"auth.json.bak", "config.toml"} {
		assert.Contains(t, a.runToolCalls(newPatchStep("*** Update File: "+a.Home+"/"+name+"\n-x")), "does not allow reading")
	}
	assert.Contains(t, a.runToolCalls(scripted.CallTool("view_image", `{"path":"a.png"}`)), "does not allow reading")
	assert.Contains(t, a.runToolCalls(scripted.CallTool("view_image", `{"path":"/proc/self/environ"}`)), "does not allow reading")
}

func TestPatchApproval_CoversOnlyListedPaths(t *testing.T) {
	t.Parallel()
	a, outside, otherDir := startAgent(t, ""), t.TempDir(), t.TempDir()
	a.threadID = a.StartThread(protocol.ThreadStartParams{
		Sandbox: new(protocol.SandboxModeWorkspaceWrite), ApprovalPolicy: protocol.AskForApprovalOnRequest,
	})
	approve := func(body string, beforeApproval func()) string {
		a.model.Reply(newPatchStep(body))
		a.model.Reply(scripted.Say("done"))
		turn := a.StartTurn(a.threadID, "go")
		request := sdktest.AwaitRequest(a, protocol.ItemFileChangeRequestApproval)
		beforeApproval()
		request.Answer(protocol.FileChangeRequestApprovalResponse{Decision: protocol.FileChangeApprovalDecisionAccept})
		a.AwaitTurn(turn)
		requests := a.model.Requests()
		return requests[len(requests)-1].Last().Text()
	}
	swap := func() { assert.NoError(t, os.Symlink(otherDir, outside+"/sub")) }
	assert.Contains(t, approve("*** Add File: "+outside+"/sub/new\n+x", swap), "does not allow writing")
	assert.Equal(t, "other directory", listNames(t, otherDir), "")

	assert.NoError(t, os.Symlink(otherDir, outside+"/link"))
	assert.Contains(t, approve("*** Delete File: "+outside+"/link\n*** Add File: "+outside+"/d/new\n+x", func() {}), "Success")
	assert.Equal(t, "directory outside", listNames(t, outside), "d sub")
}

func TestBackgroundTerminals_RequireLoadedThread(t *testing.T) {
	t.Parallel()
	model := sdktest.NewModel(t)
	model.Reply(scripted.Say("Done."))
	s := sdktest.Listen(t, sdktest.Options{Model: model})
	subscriber, other := s.Connect(sdktest.Options{}), s.Connect(sdktest.Options{})
	params := protocol.ThreadBackgroundTerminalsListParams{ThreadID: subscriber.StartThread(protocol.ThreadStartParams{})}
	subscriber.RunTurn(params.ThreadID, "Hello.")
	for _, c := range []*sdktest.Conn{subscriber, other} {
		assert.Equal(t, "terminals", len(sdktest.Call(c, protocol.ThreadBackgroundTerminalsList, params).Data), 0)
	}
	sdktest.Call(other, protocol.ThreadArchive, protocol.ThreadArchiveParams{ThreadID: params.ThreadID})
	sdktest.CallError(subscriber, protocol.ThreadBackgroundTerminalsList, params, "thread not found")
}

func TestEnvironments_SurvivePluginRestart(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{})
	status := func(id string) protocol.EnvironmentStatusKind {
		return sdktest.Call(s, protocol.EnvironmentStatus, protocol.EnvironmentStatusParams{EnvironmentID: id}).Status
	}
	assert.Equal(t, "local's status", status("local"), protocol.EnvironmentStatusKindReady)
	assert.Equal(t, "status before it is added", status("remote"), protocol.EnvironmentStatusKindUnknown)
	assert.Equal(t, "local's directory",
		*sdktest.Call(s, protocol.EnvironmentInfo, protocol.EnvironmentInfoParams{EnvironmentID: "local"}).Cwd, "file://"+s.Work)

	silent := listen(t, "tcp", "127.0.0.1:0")
	sdktest.Call(s, protocol.EnvironmentAdd, protocol.EnvironmentAddParams{
		EnvironmentID: "remote", ExecServerURL: "ws://" + silent + "/?token=dummy-token", ConnectTimeoutMs: new(int64(50)),
	})
	s.KillPlugin("exec")
	rpcError := sdktest.CallErrorKind(s, protocol.EnvironmentInfo, protocol.EnvironmentInfoParams{EnvironmentID: "remote"},
		services.KindEnvironmentDisconnected, "failed to get info for environment `remote`")
	assert.Equal(t, "error shows the token", strings.Contains(rpcError.Message, "dummy-token"), false)
	assert.Equal(t, "status", status("remote"), protocol.EnvironmentStatusKindDisconnected)
}
