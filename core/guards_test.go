package core_test

import (
	"strings"
	"testing"

	"spindle/core/internal/probe"
	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

const guardedConfig = probeConfig + "  policy: {command: [$PROBE, guard], guard: true}\n"

func TestGuard_RejectsAndPreservesOrder(t *testing.T) {
	t.Parallel()
	s := startHost(t, guardedConfig)
	slow := startCall(t, s.Conn, probe.Write, probe.Work{Tag: "slow"})
	rejected := startCall(t, s.Conn, probe.Write, probe.Work{Tag: "forbidden"})
	sdktest.Call(s, probe.Write, probe.Work{Tag: "quick"})
	awaitResult(t, slow)
	awaitErrorKind(t, rejected, protocol.KindRefused)
	assert.Equal(t, "started work", listJournalTags(s, "started"), []string{"slow", "quick"})
	waitForIdleHost(t, s)
}

func TestGuard_UnavailableFailsClosed(t *testing.T) {
	t.Parallel()
	s := startHost(t, probeConfig+"  policy: {command: [/no/such/guard], guard: true}\n")
	s.CallJSONErrorKind("probe/echo", `{"text":""}`, protocol.KindPluginUnavailable, "plugin policy is unavailable")
	assert.Equal(t, "plugin state", describePlugin(s, "policy").State, protocol.SpindlePluginStateFailed)
}

const forbiddenParams = `{"tag":"forbidden"}`

func TestGuard_RejectsDuplicateMembers(t *testing.T) {
	t.Parallel()
	s := startHost(t, guardedConfig)
	for _, params := range []string{`{"tag":"fine","tag":"forbidden"}`, `{"tag":"fine","t\u0061g":"forbidden"}`, `{"a":[{"b":1,"b":2}]}`} {
		s.CallJSONErrorKind(probe.Write.Name, params, protocol.KindInvalidParams, "duplicate member name")
	}
	_, failure := s.CallJSON(probe.Write.Name, `{"tag":"half \ud83d"}`)
	assert.Equal(t, "the error for a lone surrogate", failure, nil)
}

// reloadAndWait reloads config and waits until the host logs the result. It requires a host that was started with infoLogConfig.
func reloadAndWait(t *testing.T, s *sdktest.Server, config string) {
	t.Helper()
	previousReloadCount := strings.Count(s.Stderr(), "reloaded")
	reloadConfig(t, s, infoLogConfig+config)
	sdktest.WaitUntil(t, "the reload", func() bool { return strings.Count(s.Stderr(), "reloaded") > previousReloadCount })
}

const infoLogConfig = "log: {level: info}\n"

func TestGuard_EnforcedAcrossReloads(t *testing.T) {
	t.Parallel()
	s := startHost(t, infoLogConfig+probeConfig)
	for _, config := range []string{guardedConfig, guardedConfig, strings.Replace(guardedConfig, "policy", "renamed", 1)} {
		reloadAndWait(t, s, config)
		for range 50 {
			s.CallJSONErrorKind(probe.Write.Name, forbiddenParams, protocol.KindRefused, "forbidden tag")
		}
	}
	assert.Equal(t, "started work", listJournalTags(s, "started"), nil)
}

func TestGuard_PendingGuardFailsClosed(t *testing.T) {
	t.Parallel()
	s := startHost(t, infoLogConfig+probeConfig)
	sdktest.Call(s, probe.Busy, "never")
	reloadAndWait(t, s, "plugins:\n  probe: {command: [$PROBE, guard], guard: true}\n")
	s.CallJSONErrorKind(probe.Write.Name, forbiddenParams, protocol.KindPluginUnavailable, "unavailable as a guard")
}

func TestGuard_EnforcedDuringRouteConflict(t *testing.T) {
	t.Parallel()
	s := startHost(t, infoLogConfig+"plugins:\n  a: {bundled: exec}\n")
	startCall(t, s.Conn, protocol.CommandExec, protocol.CommandExecParams{
		Command: []string{"sleep", "600"}, SandboxPolicy: &protocol.SandboxPolicyDangerFullAccess{}, DisableTimeout: true,
	})
	s.PluginPID("a")
	reloadAndWait(t, s, "plugins:\n  a: {bundled: fs}\n  b: {bundled: exec}\n  policy: {command: [/no/such/guard], guard: true}\n")
	s.CallJSONErrorKind(protocol.CommandExec.Name, `{"command":["true"]}`, protocol.KindPluginUnavailable, "plugin policy")
}
