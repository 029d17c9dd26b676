package core_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"spindle/core/internal/probe"
	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestSupervisor_KilledPluginFailsOnlyPendingCalls(t *testing.T) {
	t.Parallel()
	s := startHost(t, probeConfig+"  files: {command: [$PROBE, fs]}\n")
	sdktest.Call(s, probe.SaveState, probe.Text{Text: "saved"})
	orphanPID := sdktest.Call(s, probe.StartOrphan, noParams)
	pending := startCall(t, s.Conn, probe.Write, probe.Work{Tag: "open", Gate: "never"})
	queued := startCall(t, s.Conn, probe.Write, probe.Work{})
	waitForJournalEntry(t, s, "open", "started")

	s.KillPlugin("probe")
	_, err := pending.Wait(t.Context())
	assert.Contains(t, protocol.AsError(err).Message, "plugin probe died", "signal: killed")
	awaitResult(t, queued)
	waitForExit(t, orphanPID)
	assert.Equal(t, "host state", string(sdktest.Call(s, probe.GetCallInfo, noParams).Env.Kept["text"]), `"saved"`)
	assert.Equal(t, "restarts", []int64{describePlugin(s, "probe").Restarts, describePlugin(s, "files").Restarts}, []int64{1, 0})

	s.KillPlugin("files")
	waitForJournalEntry(t, s, "files", "died")
	waitForIdleHost(t, s)
}

func TestSupervisor_ReplacesHungPlugin(t *testing.T) {
	t.Parallel()
	s := startHost(t, "limits: {hang_timeout: 2s}\n"+probeConfig)
	sdktest.Call(s, probe.Busy, "never")
	hungPID := s.PluginPID("probe")
	assert.NoError(t, syscall.Kill(hungPID, syscall.SIGSTOP))
	waitForExit(t, hungPID) // detected without a pending request, because the plugin was busy
	sdktest.WaitUntil(t, "a new process", func() bool { return s.PluginPID("probe") != hungPID })

	assert.NoError(t, syscall.Kill(s.PluginPID("probe"), syscall.SIGSTOP))
	sdktest.CallErrorKind(s, probe.Free, probe.Work{Gate: "never"}, protocol.KindPluginDied, "hung")
	sdktest.Call(s, probe.Echo, probe.Text{})
}

func TestSupervisor_StartErrors(t *testing.T) {
	t.Parallel()
	for entry, expected := range map[string]string{
		"{command: [/no/such/file]}":                                   "no such file or directory",
		"{command: [not-on-the-path]}":                                 "not found in $PATH",
		"{command: [$PROBE, stdout]}":                                  `the process printed "hello from the plugin" before the handshake`,
		"{command: [$PROBE, version]}":                                 "another version of the plugin protocol",
		"{command: [$PROBE, exit]}":                                    "exit status 3: a library is missing",
		"{command: [$PROBE, hang]}":                                    "not ready within 3s",
		"{command: [$PROBE, fail]}":                                    "the licence has expired",
		"{command: [$PROBE, crash]}":                                   "crash loop",
		"{command: [$PROBE], sha256: " + strings.Repeat("a", 64) + "}": "that config.yaml expects",
	} {
		t.Run(expected, func(t *testing.T) {
			t.Parallel()
			s := startHost(t, "limits: {start_timeout: 3s}\nplugins:\n  fs: {bundled: fs}\n  bad: "+entry+"\n")
			var failure *string
			sdktest.WaitUntil(t, "the failure", func() bool {
				failure = describePlugin(s, "bad").Error
				return failure != nil
			})
			assert.Contains(t, *failure, expected)
			assert.Contains(t, s.Stderr(), "plugin is down")
			sdktest.Call(s, protocol.FsGetMetadata, protocol.FsGetMetadataParams{Path: s.Work})
		})
	}
}

func TestShutdown_LeavesNoProcessOrDirectory(t *testing.T) {
	t.Parallel()
	for name, stopHost := range map[string]func(*sdktest.Server){
		"end of input": func(s *sdktest.Server) { s.Close() },
		"SIGTERM":      (*sdktest.Server).Stop,
		"SIGKILL":      (*sdktest.Server).Kill,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sdktest.Start(t, sdktest.Options{Plugins: map[string]string{"probe": "spindle/core/internal/probe/cmd/probe"}})
			runtimeDir := sdktest.Call(s, probe.GetCallInfo, noParams).Env.RuntimeDir
			pids := []int{s.PID(), s.PluginPID("probe"), s.PluginPID("thread"), s.PluginPID("turn")}
			pids = append(pids, sdktest.Call(s, probe.StartOrphan, noParams))
			stopHost(s)
			waitForExit(t, pids...)
			sdktest.WaitUntil(t, "the runtime directory to be removed", func() bool {
				_, err := os.Stat(runtimeDir)
				return os.IsNotExist(err)
			})
		})
	}
}

func TestSupervisor_LazyPluginStartsOnFirstCall(t *testing.T) {
	t.Parallel()
	s := startHost(t, "plugins:\n  fs: {bundled: fs}\n  probe: {command: [$PROBE], start: lazy}\n")
	sdktest.WaitUntil(t, "the probe to stop after discovery", func() bool {
		return describePlugin(s, "probe").State == protocol.SpindlePluginStateIdle
	})
	assert.Equal(t, "fs", describePlugin(s, "fs").State, protocol.SpindlePluginStateIdle)
	sdktest.Call(s, probe.Echo, probe.Text{})
	sdktest.Call(s, protocol.FsGetMetadata, protocol.FsGetMetadataParams{Path: s.Work})
	assert.Equal(t, "fs", describePlugin(s, "fs").State, protocol.SpindlePluginStateRunning)
}

func TestSettings_ErrorsHaveLocation(t *testing.T) {
	t.Parallel()
	for config, expected := range map[string][]string{
		"log:\n  volume: debug\n":                            {"config.yaml:2: unknown key log.volume", "format, level"},
		"plugins:\n  a:\n    bundled: fs\n    eager: true\n": {"config.yaml:4: unknown key plugins.a.eager"},
		"limits:\n  hang_timeout: soon\n":                    {"config.yaml:2: limits.hang_timeout must be a duration"},
		"limits:\n  open_requests: 0\n":                      {"config.yaml:2: limits.open_requests must be at least 1"},
		"plugins:\n  a: {bundled: fs, guard: true}\n":        {"config.yaml:2: plugins.a: no bundled plugin is a guard"},
		"plugins:\n  a: {}\n":                                {"config.yaml:2: plugins.a: set one of bundled and command"},
		"plugins:\n  a: {bundled: files}\n":                  {"config.yaml:2: plugins.a: no bundled plugin is named"},
		"plugins:\n  a: {bundled: fs}\n  b: {bundled: fs}\n": {
			"two plugins claim", "config.yaml:2: plugins.a", "config.yaml:3: plugins.b",
		},
		"plugins:\n  a: {bundled: fs}\n  b: {command: [$PROBE, fs]}\n":     {"two plugins claim fs/readFile", "config.yaml:3: plugins.b"},
		"plugins:\n  undeclared: {command: [$PROBE, guard], guard: false}": {"`guard: true` must be set"},
	} {
		s := sdktest.Start(t, sdktest.Options{HostConfig: expandConfig(t, config), SkipInitialize: true})
		assert.Equal(t, "the exit code", s.ExitCode(), 1)
		assert.Contains(t, s.Stderr(), expected...)
	}
}

func TestSettings_EnvironmentOverridesFile(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{
		Env: []string{"SPINDLE_PLUGINS_FS_ENABLED=false", "SPINDLE_LOG_LEVEL=debug", "SPINDLE_LOG_FORMAT=json"},
	})
	s.CallJSONErrorKind(protocol.FsGetMetadata.Name, `{"path":"/secret"}`, protocol.KindPluginNotLoaded, "fs plugin")
	sdktest.Call(s, protocol.ConfigRead, protocol.ConfigReadParams{})
	assert.Contains(t, s.Stderr(), `"@message":"request answered"`)
	assert.NotContains(t, s.Stderr(), "/secret")
}
