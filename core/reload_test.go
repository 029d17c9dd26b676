package core_test

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"spindle"
	"spindle/core/internal/probe"
	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestReload_LoadsImmediatelyAndReplacesWhenIdle(t *testing.T) {
	t.Parallel()
	s := startHost(t, "plugins:\n  fs: {bundled: fs}\n")
	readParams := protocol.FsReadFileParams{Path: filepath.Join(s.Work, "file")}
	sdktest.WriteFile(t, readParams.Path, "real")
	assert.Equal(t, "the file", string(sdktest.Call(s, protocol.FsReadFile, readParams).DataBase64), "real")
	bundledPID := s.PluginPID("fs")

	const nextConfig = probeConfig + "  files: {command: [$PROBE, fs]}\n"
	reloadConfig(t, s, nextConfig)
	waitForExit(t, bundledPID)
	oldPID := s.PluginPID("probe")
	filesPID := s.PluginPID("files")
	assert.Equal(t, "the file", string(sdktest.Call(s, protocol.FsReadFile, readParams).DataBase64), "replaced")

	sdktest.Call(s, probe.SaveState, probe.Text{Text: "saved"})
	sdktest.Call(s, probe.Busy, "g")
	reloadConfig(t, s, nextConfig)
	waitForExit(t, filesPID)
	assert.Equal(t, "the busy plugin's process", s.PluginPID("probe"), oldPID)
	sdktest.Call(s, probe.OpenGate, "g")
	waitForExit(t, oldPID)
	assert.Equal(t, "host state", string(sdktest.Call(s, probe.GetCallInfo, noParams).Env.Kept["text"]), `"saved"`)

	reloadConfig(t, s, "plugins: {probe: {bundled: nothing}}")
	sdktest.WaitUntil(t, "the reload error", func() bool { return strings.Contains(s.Stderr(), "was not reloaded") })
	sdktest.Call(s, probe.Echo, probe.Text{})
}

func TestReload_CommandRunsInNewConfigDirectory(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{})
	sdktest.WriteFile(t, filepath.Join(s.Work, "plugin.sh"), "exit 9 # the project's")
	sdktest.WriteFile(t, filepath.Join(s.Home, "spindle", "plugin.sh"), expandConfig(t, "exec $PROBE"))
	reloadConfig(t, s, "plugins:\n  probe: {command: [sh, plugin.sh]}\n")
	s.PluginPID("probe")
	sdktest.Call(s, probe.Echo, probe.Text{})
}

func TestReload_MethodConflictChangesNothing(t *testing.T) {
	t.Parallel()
	const filesConfig = "plugins:\n  files: {command: [$PROBE, fs]}\n"
	s := startHost(t, infoLogConfig+filesConfig)
	s.PluginPID("files")
	reloadAndWait(t, s, filesConfig+"  fs: {bundled: fs}\n")
	assert.Contains(t, s.Stderr(), "was not reloaded", "two plugins claim fs/readFile")
	response := sdktest.Call(s, protocol.FsReadFile, protocol.FsReadFileParams{Path: s.Work})
	assert.Equal(t, "the file", string(response.DataBase64), "replaced")
}

func TestReload_LoadedThreadGetsNewTool(t *testing.T) {
	t.Parallel()
	model := sdktest.NewModel(t)
	model.Script(func(scripted.Request) []scripted.Step { return []scripted.Step{scripted.Say("Done.")} })
	s := sdktest.Start(t, sdktest.Options{Model: model})
	threadID := s.StartThread(protocol.ThreadStartParams{})
	s.RunTurn(threadID, "Before.")
	reloadConfig(t, s, spindle.DefaultConfig+"  tool: {command: ["+sdktest.Build(t, "spindle/examples/tool")+"]}\n")
	s.PluginPID("tool")
	s.RunTurn(threadID, "After.")
	assert.Contains(t, string(model.Requests()[1].Body), describePlugin(s, "tool").Tools[0])
}

// newBlockedModel returns a model that, once release is closed, runs a command and ends the turn.
func newBlockedModel(t *testing.T, release <-chan struct{}) *scripted.Model {
	t.Helper()
	model := sdktest.NewModel(t)
	model.Reply(scripted.Hold(release), scripted.Run("echo ran"))
	model.Script(func(scripted.Request) []scripted.Step { return []scripted.Step{scripted.Say("Done.")} })
	return model
}

func startBlockedTurn(t *testing.T) (s *sdktest.Server, threadID, turnID string, release chan struct{}) {
	t.Helper()
	release = make(chan struct{})
	model := newBlockedModel(t, release)
	s = sdktest.Listen(t, sdktest.Options{
		Model: model, Config: `sandbox_mode = "danger-full-access"`, Env: []string{"SPINDLE_LOG_LEVEL=info"},
	})
	threadID = s.StartThread(protocol.ThreadStartParams{})
	turnID = s.StartTurn(threadID, "Go.")
	sdktest.WaitUntil(t, "the model request", func() bool { return len(model.Requests()) == 1 })
	return s, threadID, turnID, release
}

func TestReload_RunningTurnCompletes(t *testing.T) {
	t.Parallel()
	s, threadID, turnID, release := startBlockedTurn(t)
	oldPIDs := []int{s.PluginPID("thread"), s.PluginPID("turn"), s.PluginPID("config"), s.PluginPID("account")}
	reloadConfig(t, s, strings.ReplaceAll(spindle.DefaultConfig, "{bundled:", "{env: [CHANGED=1], bundled:"))
	waitForExit(t, oldPIDs[2:]...)
	close(release)
	assert.Equal(t, "the turn", s.AwaitTurn(turnID).Status, protocol.TurnStatusCompleted)
	waitForExit(t, oldPIDs...)
	s.RunTurn(threadID, "Again.")
}

func TestDrain_WaitsForRunningTurn(t *testing.T) {
	t.Parallel()
	for _, expected := range []protocol.TurnStatus{protocol.TurnStatusCompleted, protocol.TurnStatusInterrupted} {
		s, threadID, turnID, release := startBlockedTurn(t)
		s.Signal(syscall.SIGTERM)
		sdktest.WaitUntil(t, "the drain", func() bool { return strings.Contains(s.Stderr(), "draining") })
		sdktest.CallErrorKind(s, protocol.ThreadStart, protocol.ThreadStartParams{}, protocol.KindDraining, "draining")
		if expected == protocol.TurnStatusCompleted {
			close(release)
		} else {
			s.Signal(syscall.SIGTERM)
		}
		assert.Equal(t, "the turn", s.AwaitTurn(turnID).Status, expected)
		assert.Equal(t, "the exit code", s.ExitCode(), 0)
		stored := sdktest.Call(s.Restart(), protocol.ThreadResume, protocol.ThreadResumeParams{ThreadID: threadID}).Thread.Turns
		assert.Equal(t, "the stored turn", stored[0].Status, expected)
	}
}

func TestDrain_NotifiesRestartedPlugin(t *testing.T) {
	t.Parallel()
	s := sdktest.Listen(t, sdktest.Options{
		Model: newBlockedModel(t, nil), Plugins: map[string]string{"probe": "spindle/core/internal/probe/cmd/probe"},
	})
	s.StartTurn(s.StartThread(protocol.ThreadStartParams{}), "Go.")
	s.Signal(syscall.SIGTERM)
	waitForJournalEntry(t, s, "host", "draining")
	s.KillPlugin("probe")
	waitForJournalEntry(t, s, "host", "draining")
}
