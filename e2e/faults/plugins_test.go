//go:build linux

package faults

import (
	"maps"
	"slices"
	"strings"
	"syscall"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// shortHangTimeoutEnv sets a timeout that a plugin does not reach merely by waiting for a CPU.
var shortHangTimeoutEnv = []string{"SPINDLE_LIMITS_HANG_TIMEOUT=4s"}

func listPluginFaults() (faults []fault) {
	for _, plugin := range slices.Sorted(maps.Keys(probes)) {
		faults = append(
			faults,
			fault{
				name:         "plugins/SIGSTOP of " + plugin,
				needsPlugins: true,
				run:          func(f *faultFixture) { testPluginSignal(f, plugin, syscall.SIGSTOP) },
			},
			fault{
				name:         "plugins/kill -9 of " + plugin,
				needsPlugins: true,
				run:          func(f *faultFixture) { testPluginSignal(f, plugin, syscall.SIGKILL) },
			},
		)
	}
	return faults
}

// turnPhases has one thread paused in each phase of a turn, so that one signal tests all phases.
type turnPhases struct {
	threads, turns map[string]string
	later, ending  chan struct{}
}

func pauseTurnInEachPhase(s *server) *turnPhases {
	f := s.fixture
	p := &turnPhases{threads: map[string]string{}, turns: map[string]string{}, later: make(chan struct{}), ending: make(chan struct{})}
	hold := func(phase, members string, steps ...scripted.Step) (prompt string) {
		p.threads[phase], prompt = s.startThread(members), f.newPrompt(steps...)
		p.turns[phase] = s.startTurn(p.threads[phase], prompt)
		return prompt
	}
	p.threads["idle"], p.threads["starting"] = s.startThread(unrestricted), s.startThread(unrestricted)
	waiting := hold("waiting", unrestricted, scripted.Hold(p.later), scripted.Run("true"))
	hold("streaming", unrestricted, scripted.Say("first"), scripted.Hold(p.later), scripted.Say("second"))
	hold("approval", approvalRequired, scripted.Run("echo ran >> approved"))
	hold("command", unrestricted, runWithMaxYield("echo ran >> running; while [ ! -e later ]; do sleep 0.05; done"))
	hold("mcp", f.withMCP(unrestricted, mcpNormal, ""), callMCPTool(`{"awaitFile":%q}`, f.joinWorkPath("later")))
	hold("ending", unrestricted, scripted.Say("last message"), scripted.Hold(p.ending))
	s.awaitMessage(approvalRequest)
	f.waitUntil("each turn to reach its phase", func() bool {
		return f.getRequestCount(waiting) > 0 && s.getStreamedBytes(p.turns["streaming"]) > 0 &&
			s.getStreamedBytes(p.turns["ending"]) > 0 &&
			f.workFileExists("running") &&
			f.workFileExists("later.awaited")
	})
	return p
}

// testPluginSignal checks that only the work in progress in plugin fails, that loaded threads remain usable, and
// that the next request to plugin succeeds.
func testPluginSignal(f *faultFixture, plugin string, signal syscall.Signal) {
	var options serverOptions
	if signal == syscall.SIGSTOP {
		options.env = shortHangTimeoutEnv
	}
	s := f.startServer(options)
	p := pauseTurnInEachPhase(s)
	sdktest.WriteFile(f.t, f.joinWorkPath("watched"), "")
	s.mustCall("fs/watch", `{"path":%q,"watchId":"w"}`, f.joinWorkPath("watched"))
	s.mustCall("process/spawn",
		`{"command":["sh","-c","while [ ! -e later ]; do sleep 0.05; done"],"cwd":%q,"processHandle":"p","timeoutMs":null}`, f.work)

	before, _ := s.getPluginPIDs()
	starting := s.beginTurn(p.threads["starting"], f.newPrompt(scripted.Say("started")))
	close(p.ending)
	assert.NoError(f.t, syscall.Kill(before[plugin], signal))
	if err := s.probePlugin(plugin); err != nil && !isPluginDiedError(err, plugin) {
		f.t.Errorf("a request to the plugin failed without naming it: %v", err)
	}
	f.waitUntil("the host to detect the failure", func() bool {
		now, _ := s.getPluginPIDs()
		return now[plugin] != before[plugin]
	})
	assert.NoError(f.t, s.probePlugin(plugin))
	if turn, err := starting(); err == nil {
		p.turns["starting"] = turn
	} else if plugin != "turn" || !isPluginDiedError(err, plugin) {
		f.t.Error(err)
	}

	close(p.later)
	sdktest.WriteFile(f.t, f.joinWorkPath("later"), "")
	assert.NoError(f.t, s.approve(s.awaitMessage(approvalRequest)))
	p.checkOutcomes(s, plugin)
	exit := s.awaitMessage("process/exited")
	if (string(protocol.Member(exit.Params, "exitCode")) == "0") == (plugin == "exec") {
		f.t.Errorf("the client's process ended with %s", exit.Params)
	}
	sdktest.WriteFile(f.t, f.joinWorkPath("watched"), "changed")
	s.awaitMessage("fs/changed")
	for _, thread := range p.threads {
		s.assertThreadUsable(thread)
	}
	s.awaitMessage("item/completed", s.runTurn(p.threads["mcp"], callMCPTool(`{}`)), "acted")

	after, _ := s.getPluginPIDs()
	before[plugin] = after[plugin]
	if !maps.Equal(before, after) {
		f.t.Errorf("other plugins were restarted: %v, then %v", before, after)
	}
}

func isPluginDiedError(err error, plugin string) bool {
	return protocol.HasKind(err, protocol.KindPluginDied) && strings.Contains(err.Error(), "plugin "+plugin)
}

func (p *turnPhases) checkOutcomes(s *server, plugin string) {
	f := s.fixture
	for phase, turn := range p.turns {
		switch {
		case plugin != "turn":
			s.expectTurnStatus(turn, "completed")
		case phase == "starting" || phase == "ending":
			s.expectTurnStatus(turn, "completed", "failed")
		default:
			s.expectTurnStatus(turn, "failed")
		}
	}
	itemsByPhase := map[string]struct{ kind, plugin string }{"command": {"commandExecution", "exec"}, "mcp": {"mcpToolCall", "mcp"}}
	for phase, item := range itemsByPhase {
		expected := "completed"
		if plugin == item.plugin || plugin == "turn" {
			expected = "failed"
		}
		status := getString(s.awaitMessage("item/completed", p.turns[phase], item.kind).Params, "item", "status")
		assert.Equal(f.t, "status of "+item.kind, status, expected)
	}
	if plugin == "turn" && f.workFileExists("approved") {
		f.t.Error("a command of a failed turn ran")
	}
	if sdktest.ReadFile(f.t, f.joinWorkPath("running")) != "ran\n" ||
		plugin != "turn" && sdktest.ReadFile(f.t, f.joinWorkPath("approved")) != "ran\n" {
		f.t.Error("a command ran twice")
	}
}
