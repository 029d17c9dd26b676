//go:build interop

package conformance

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"spindle/sdk/sdktest"
)

// TestScenarios runs the scenarios against both programs and prints their scores.
func TestScenarios(t *testing.T) {
	peer := os.Getenv("SPINDLE_PEER")
	if peer == "" {
		t.Fatal("SPINDLE_PEER is not set; .ci/run installs Codex")
	}
	codexScore := runScenarios(t, program{name: codex, binary: peer})
	spindleScore := runScenarios(t,
		program{name: spindle, binary: *binary, schemas: []*validator{loadSpindleSchema(t), generatePeerSchema(t, peer)}})

	expected, rows := map[string]int{}, map[string]bool{}
	for _, s := range loadScenarios(t) {
		for _, step := range s.steps {
			switch {
			case step.verb == "differs":
				rows[step.rest] = true
			case step.isExpectation() && s.isFor(codex):
				expected[step.program]++
			}
		}
	}
	fmt.Printf("Spindle passes %d of %d scenarios.\n", spindleScore.passed.Load(), spindleScore.run.Load())
	fmt.Printf("Codex passes %d of the %d that apply to it.\n", codexScore.passed.Load(), codexScore.run.Load())
	fmt.Printf("In those, %d messages are expected of both, %d of Spindle alone and %d of Codex alone.\n", expected[""],
		expected[spindle], expected[codex])
	fmt.Printf("The scenarios cite %d documented differences.\n", len(rows))
}

func generatePeerSchema(t *testing.T, peer string) *validator {
	outputDir := t.TempDir()
	cmd := exec.Command(peer, "app-server", "generate-json-schema", "--experimental", "--out", outputDir)
	cmd.Env = append(cmd.Environ(), "CODEX_HOME="+t.TempDir())
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	v := newValidator(t, "Codex's schema", sdktest.ReadFile(t, filepath.Join(outputDir, "codex_app_server_protocol.schemas.json")))
	unknownToCodex := map[string]bool{
		"<getAuthStatus":            true,
		"<gitDiffToRemote":          true,
		"<getConversationSummary":   true,
		"<modelProvider/probe":      true,
		"<thread/rollback":          true,
		"<thread/redoFiles":         true,
		"<thread/usage/list":        true,
		"<thread/portForward/start": true,
		"<thread/portForward/stop":  true,
		"<spindle/describe":         true,
	}
	for key, definition := range v.schemas {
		if definition == nil && !unknownToCodex[key] {
			t.Errorf("Codex has no schema for %s", key)
		}
	}
	return v
}
