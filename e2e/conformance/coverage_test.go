package conformance

import (
	"strings"
	"testing"

	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// failureOnlyMethods maps each method that cannot succeed in a scenario to the reason.
var failureOnlyMethods = map[string]string{
	"userVerification/enroll":              needsMacOS,
	"userVerification/delete":              needsMacOS,
	"userVerification/verify":              needsMacOS,
	"plugin/skill/read":                    needsBackend,
	"plugin/share/save":                    needsBackend,
	"plugin/share/updateTargets":           needsBackend,
	"plugin/share/list":                    needsBackend,
	"plugin/share/checkout":                needsBackend,
	"plugin/share/delete":                  needsBackend,
	"remoteControl/enable":                 needsBackend,
	"remoteControl/pairing/start":          needsBackend,
	"remoteControl/pairing/status":         needsBackend,
	"remoteControl/client/list":            needsBackend,
	"remoteControl/client/revoke":          needsBackend,
	"accountSession/switch":                needsBackend,
	"account/rateLimits/read":              "it needs a model response with rate-limit headers",
	"account/rateLimitResetCredit/consume": needsBackend,
	"account/usage/read":                   needsBackend,
	"account/voiceSettings/read":           needsBackend,
	"account/voiceSettings/write":          needsBackend,
	"account/workspaceMessages/read":       needsBackend,
	"account/sendAddCreditsNudgeEmail":     needsBackend,
}

const (
	needsMacOS   = "it needs a key store that only Codex on macOS has"
	needsBackend = "it needs OpenAI's private backend"
)

func TestCoverage_EveryMethodHasResultAndError(t *testing.T) {
	expected := map[string]bool{}
	for _, s := range loadScenarios(t) {
		for _, step := range s.steps {
			if step.isExpectation() && step.isFor(spindle) {
				expected[step.verb+step.method()] = true
			}
		}
	}
	for _, row := range protocol.Table {
		if row.Owner == protocol.OwnerLater {
			continue
		}
		if !expected[errorResponse+row.Name] {
			t.Errorf("no scenario expects an error from %s", row.Name)
		}
		switch succeeds, reason := expected[result+row.Name], failureOnlyMethods[row.Name]; {
		case succeeds && reason != "":
			t.Errorf("a scenario expects a result from %s, which is listed in failureOnlyMethods: %s", row.Name, reason)
		case !succeeds && reason == "":
			t.Errorf("no scenario expects a result from %s", row.Name)
		}
	}
}

func TestCoverage_DifferencesAreDocumented(t *testing.T) {
	for _, s := range loadScenarios(t) {
		cited := false
		for _, step := range s.steps {
			switch json, _ := step.getValue(); {
			case step.verb == "differs":
				file, quotation, _ := strings.Cut(step.rest, ": ")
				cited = true
				if quotation == "" || strings.Count(sdktest.ReadFile(t, "../../docs/differences/"+file+".md"), quotation) != 1 {
					t.Errorf("%s:%d: %q must occur exactly once in docs/differences/%s.md", s.path, step.line, quotation, file)
				}
			case step.verb == "":
				cited = false
			case step.program != "" && !cited:
				t.Errorf("%s:%d: a program-specific step requires a `differs` line in its paragraph", s.path, step.line)
			case step.isExpectation() && json == "":
				t.Errorf("%s:%d: the step has no expected value", s.path, step.line)
			}
		}
	}
}
