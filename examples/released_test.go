//go:build interop

package examples_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// releasedCommit is the release whose plugins must keep working.
const releasedCommit = "634e3a8"

// The plugins of the release run under the current host without being rebuilt.
func TestInteropReleasedPlugins_Run(t *testing.T) {
	moduleDir := extractRelease(t)
	writeScaffold(t, moduleDir, filepath.Join(moduleDir, "examples", "greeter"))
	checkPlugins(t, moduleDir, "./examples/...")
}

// The plugin sources of the release compile against the current SDK, in a module of their own, and then run.
func TestInteropReleasedPlugins_Rebuild(t *testing.T) {
	releaseDir := extractRelease(t)
	moduleDir := filepath.Join(releaseDir, "examples")
	writeScaffold(t, releaseDir, filepath.Join(moduleDir, "greeter"))
	sdkDir, err := filepath.Abs("..")
	assert.NoError(t, err)
	goMod := readScaffoldTemplate(t, releaseDir, "go.mod")
	sdktest.WriteFile(t, filepath.Join(moduleDir, "go.mod"), strings.ReplaceAll(goMod, "{{.SDK}}", fmt.Sprintf("%q", sdkDir)))
	sdktest.WriteFile(t, filepath.Join(moduleDir, "go.sum"), sdktest.ReadFile(t, filepath.Join(sdkDir, "go.sum")))
	runCommand(t, moduleDir, "go", "list", "-mod=mod", "-deps", "-test", "./...") // completes go.mod, as `spindle plugins new` does

	checkPlugins(t, moduleDir, "./...")
	// The released tests use sdktest, so they check its API too.
	assert.Contains(t, runCommand(t, moduleDir, "go", "test", "-count=1", "-v", ".", "./greeter"),
		"--- PASS: TestAudit", "--- PASS: TestAgentCallsTheTool")
}

// checkPlugins builds the packages that match pattern, and checks each example and the scaffold under the current host.
func checkPlugins(t *testing.T, moduleDir, pattern string) {
	t.Helper()
	binDir := t.TempDir()
	runCommand(t, moduleDir, "go", "build", "-buildvcs=false", "-o", binDir, pattern)
	for name, check := range exampleChecks {
		t.Run(name, func(t *testing.T) { check(t, filepath.Join(binDir, name)) })
	}
	t.Run("scaffold", func(t *testing.T) { checkScaffold(t, filepath.Join(binDir, "greeter")) })
}

func checkScaffold(t *testing.T, program string) {
	server := startWithPlugin(t, program, "")
	assert.Equal(t, "result", string(server.MustCallJSON("greeter/greet", `{"name":"world"}`)), `{"greeting":"Hello, world!"}`)
	server.Model.Reply(scripted.CallTool("greeter_greet", `{"name":"model"}`))
	server.Model.Reply(scripted.Say("Done."))
	server.RunTurn(server.StartThread(protocol.ThreadStartParams{}), "Greet the model.")
	assert.Equal(t, "tool output", server.Model.Requests()[1].Last().Text(), "Hello, model!")
}

// extractRelease returns a temporary directory with the source of releasedCommit.
func extractRelease(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	archive := filepath.Join(dir, "source.tar")
	runCommand(t, "..", "git", "archive", "-o", archive, releasedCommit)
	runCommand(t, dir, "tar", "-xf", archive)
	assert.NoError(t, os.Remove(archive))
	return dir
}

// writeScaffold writes the Go files that the release's `spindle plugins new greeter` generates.
func writeScaffold(t *testing.T, releaseDir, outputDir string) {
	t.Helper()
	for _, name := range []string{"main.go", "main_test.go"} {
		sdktest.WriteFile(t, filepath.Join(outputDir, name), readScaffoldTemplate(t, releaseDir, name))
	}
}

func readScaffoldTemplate(t *testing.T, releaseDir, name string) string {
	t.Helper()
	template := sdktest.ReadFile(t, filepath.Join(releaseDir, "cmd/spindle/scaffold", name+".tmpl"))
	return strings.ReplaceAll(template, "{{.Name}}", "greeter")
}

func runCommand(t *testing.T, dir, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}
