package docs

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"spindle/sdk/sdktest"
)

// externalSuite describes documented commands that are too slow for this test, or need more than Go, git and bash.
// They are run by file instead, which must contain substring.
type externalSuite struct{ command, file, substring string }

var externalSuites = []externalSuite{
	{"go test ./...", ".ci/run", "go test ./..."},
	{"go test ./e2e/faults -v -timeout 30m -run Faults/chaos/random", ".ci/run", "go test ./..."}, // with a shorter duration
	{".ci/loopback-only go test -count=1 -tags interop ./e2e/faults", ".ci/run", "-tags interop ./e2e/faults"},
	{".ci/loopback-only go test -tags interop ./e2e/interop", ".ci/run", "-tags interop ./e2e/interop"},
	{".ci/loopback-only go test -count=1 -tags interop ./e2e/conformance", ".ci/run", "./e2e/conformance"},
	{".ci/bench", ".ci/run", ".ci/bench"}, // one workload
	{"codex --remote", "e2e/interop/tui_test.go", "--remote"},
	{"codex resume --last --remote", "e2e/interop/tui_test.go", "resume"},
	{"TOKEN=$(cat ~/.codex/ws-token) codex --remote", "e2e/interop/tui_features_test.go", "--remote-auth-token-env"},
}

func (s externalSuite) matchesCommand(command string) bool {
	return strings.HasPrefix(command, s.command)
}

// expectedOutputs maps a command prefix to text that the command must print. Other commands only have to succeed.
var expectedOutputs = map[string]string{
	"spindle doctor":                         "qwen3-coder from ollama",
	"spindle exec":                           modelAnswer,
	"spindle --host-config config.yaml call": "Hello, world!",
	"spindle --host-config config.yaml exec": "Hello, Ada!",
	"spindle call marketplace/add":           `"team"`,
	"go run ./cmd/spindle app-server":        `"userAgent"`,
}

func TestCommands_Succeed(t *testing.T) {
	t.Parallel()
	for _, p := range readManual(t) {
		commands := slices.DeleteFunc(p.listCommands(), func(command string) bool {
			return slices.ContainsFunc(externalSuites, func(s externalSuite) bool { return s.matchesCommand(command) })
		})
		if len(commands) == 0 {
			continue
		}
		t.Run(p.name(), func(t *testing.T) {
			t.Parallel()
			r := newCommandRunner(t, p)
			for _, command := range commands {
				output := r.runCommand(command)
				for prefix, expected := range expectedOutputs {
					if strings.HasPrefix(command, prefix) && !strings.Contains(output, expected) {
						t.Errorf("%s did not print %s:\n%s", command, expected, output)
					}
				}
			}
		})
	}
}

func TestCommands_ExternalSuitesAreRun(t *testing.T) {
	t.Parallel()
	var commands []string
	for _, p := range readManual(t) {
		commands = append(commands, p.listCommands()...)
	}
	for _, s := range externalSuites {
		if !slices.ContainsFunc(commands, s.matchesCommand) {
			t.Errorf("no page contains the command %s", s.command)
		}
		if !strings.Contains(sdktest.ReadFile(t, filepath.Join(getRepositoryRoot(t), s.file)), s.substring) {
			t.Errorf("%s does not run %s", s.file, s.command)
		}
	}
}
