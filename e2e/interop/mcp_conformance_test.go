//go:build interop

package interop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// conformanceScenarioCount is the number of client scenarios that belong to no extension.
const conformanceScenarioCount = 38

// rejectedScenarios have a server or issuer that a client must stop using.
var rejectedScenarios = []string{
	"auth/resource-mismatch", "auth/scope-retry-limit", "auth/iss-supported-missing", "auth/iss-wrong-issuer", "auth/iss-unexpected",
	"auth/iss-normalized", "auth/metadata-issuer-mismatch",
}

// conformanceClient is the command that the suite starts. It writes its arguments to a file, and exits when the test removes it.
const conformanceClient = `cd "$(dirname "$0")"
printf '%s\n%s' "$1" "$MCP_CONFORMANCE_CONTEXT" > partial && mv partial scenario
while [ -e scenario ]; do sleep 0.05; done`

// scenarioContext is the input that the suite gives its client.
type scenarioContext struct {
	ClientID     string         `json:"client_id"`
	ClientSecret string         `json:"client_secret"`
	ToolCalls    []scenarioCall `json:"toolCalls"`
}

type scenarioCall struct {
	Name      string       `json:"name"`
	Arguments protocol.Raw `json:"arguments"`
}

func newConformanceCommand(t *testing.T, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), "node", append([]string{getMcpProgramPath(t, "conformance")}, args...)...)
}

// Each scenario runs at the newest protocol version that it has, and at 2025-11-25 too if it has both.
func TestMcpConformance(t *testing.T) {
	listing, err := newConformanceCommand(t, "list", "--client").Output()
	assert.NoError(t, err)
	scenarioCount := 0
	for line := range strings.Lines(string(listing)) {
		fields := strings.Fields(line) // "- NAME [VERSION,...]"
		if len(fields) != 3 || fields[0] != "-" || fields[2] == "[extension]" {
			continue
		}
		scenarioCount++
		versions := strings.Split(strings.Trim(fields[2], "[]"), ",")
		for i, version := range versions {
			if i == len(versions)-1 || version == "2025-11-25" {
				t.Run(fields[1]+"@"+version, func(t *testing.T) {
					t.Parallel()
					runConformanceScenario(t, fields[1], version)
				})
			}
		}
	}
	assert.Equal(t, "scenario count", scenarioCount, conformanceScenarioCount)
}

func runConformanceScenario(t *testing.T, scenario, version string) {
	dir := t.TempDir()
	script, argumentsFile := filepath.Join(dir, "client.sh"), filepath.Join(dir, "scenario")
	sdktest.WriteFile(t, script, conformanceClient)
	cmd := newConformanceCommand(
		t, "client", "--scenario", scenario, "--spec-version", version, "--command", "sh "+script, "--timeout", "120000", "-o", dir,
	)
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	assert.NoError(t, cmd.Start())
	var arguments []byte
	sdktest.WaitUntil(t, "the scenario's server", func() bool {
		arguments, _ = os.ReadFile(argumentsFile) // the file may not exist yet
		return arguments != nil
	})
	url, encodedContext, _ := strings.Cut(string(arguments), "\n")
	var input scenarioContext
	assert.NoError(t, protocol.Unmarshal([]byte(cmp.Or(encodedContext, "{}")), &input))
	if scenario == "json-schema-ref-no-deref" {
		input.ToolCalls = []scenarioCall{} // its server has no tools/call
	}
	const format = "url = %q\noauth = {client_id = %q, client_secret = %q, client_metadata_url = %q}\n"
	table := fmt.Sprintf(format, url, input.ClientID, input.ClientSecret, "https://conformance-test.local/client-metadata.json")
	m := startMcpThread(t, sdktest.Options{}, table)

	err := m.useServerWithLogins(input.ToolCalls)
	if isRejected := slices.Contains(rejectedScenarios, scenario); isRejected != (err != nil) {
		t.Errorf("using the server returned %v; expected a failure: %v", err, isRejected)
	}
	m.Stop()
	assert.NoError(t, os.Remove(argumentsFile))
	_ = cmd.Wait() // the report is more specific than the exit status
	assertChecksPassed(t, dir, output.String())
}

// useServerWithLogins calls useServer, and logs in and retries at most twice if the server requires that.
func (m *mcpThread) useServerWithLogins(calls []scenarioCall) error {
	for loginCount := 0; ; loginCount++ {
		err := m.useServer(calls)
		if err == nil || loginCount == 2 || m.getStatus().AuthStatus != protocol.McpAuthStatusNotLoggedIn {
			return err
		}
		if err := m.logIn(); err != nil {
			return err
		}
	}
}

// useServer makes calls, or if that is nil, calls every tool. It also reads every resource.
func (m *mcpThread) useServer(calls []scenarioCall) (err error) {
	status := m.getStatus()
	if status.ToolsError != nil {
		return errors.New(*status.ToolsError)
	}
	if calls == nil {
		for _, name := range slices.Sorted(maps.Keys(status.Tools)) {
			arguments := protocol.Raw(`{"a":1,"b":2}`)
			if name == "json_schema_echo" {
				arguments = protocol.MustMarshal(map[string]protocol.Raw{"schema": status.Tools["json_schema_2020_12_tool"].InputSchema})
			}
			calls = append(calls, scenarioCall{name, arguments})
		}
	}
	ctx, cancel := context.WithTimeout(m.t.Context(), sdktest.Timeout)
	defer cancel()
	for _, call := range calls {
		pending := m.beginCall(call.Name, string(call.Arguments))
		if strings.Contains(call.Name, "elicitation") || strings.HasSuffix(call.Name, "_state") {
			m.acceptElicitation("{}")
		}
		_, callErr := pending.Wait(ctx)
		err = errors.Join(err, callErr)
	}
	for _, resource := range status.Resources {
		params := protocol.McpResourceReadParams{ThreadID: &m.id, Server: "s", URI: resource.URI}
		_, readErr := client.Call(ctx, m.Client, protocol.McpServerResourceRead, params)
		err = errors.Join(err, readErr)
	}
	return err
}

// assertChecksPassed reads the suite's report. A check is SKIPPED if it concerns an optional feature, such as prompts.
func assertChecksPassed(t *testing.T, dir, output string) {
	reports, _ := filepath.Glob(filepath.Join(dir, "*", "checks.json")) // both patterns are valid
	nested, _ := filepath.Glob(filepath.Join(dir, "*", "*", "checks.json"))
	reports = append(reports, nested...)
	if len(reports) != 1 {
		t.Fatalf("expected one report:\n%s", output)
	}
	var checks []struct {
		ID           string `json:"id"`
		Status       string `json:"status"`
		ErrorMessage string `json:"errorMessage"`
	}
	assert.NoError(t, protocol.Unmarshal([]byte(sdktest.ReadFile(t, reports[0])), &checks))
	passedCount := 0
	for _, check := range checks {
		switch {
		case check.Status == "SUCCESS":
			passedCount++
		case check.Status == "SKIPPED":
			t.Logf("%s does not apply: %s", check.ID, check.ErrorMessage)
		case check.Status == "INFO":
		case check.Status == "WARNING" && check.ID == "client-sse-retry-timing": // a loaded machine reconnects slightly late
		default:
			t.Errorf("%s: %s: %s", check.ID, check.Status, check.ErrorMessage)
		}
	}
	if passedCount == 0 {
		t.Errorf("no check passed:\n%s", output)
	}
}
