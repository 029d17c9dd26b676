package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// cliFixture runs commands with one CODEX_HOME and one working directory.
type cliFixture struct {
	t          *testing.T
	home, work string
}

type result struct {
	stdout, stderr string
	code           int
}

func newCLIFixture(t *testing.T) *cliFixture { return &cliFixture{t, t.TempDir(), t.TempDir()} }

func (u *cliFixture) newCommand(args ...string) *exec.Cmd {
	binary := sdktest.Binary(u.t)
	ctx, cancel := context.WithTimeout(u.t.Context(), 2*sdktest.Timeout)
	u.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Dir = u.work
	cmd.Env = append(cmd.Environ(), "CODEX_HOME="+u.home, "SPINDLE_CONFIG=")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // detach from the terminal that runs the tests
	return cmd
}

func (u *cliFixture) run(stdin string, args ...string) result {
	var stdout, stderr strings.Builder
	cmd := u.newCommand(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := cmd.Run()
	if cmd.ProcessState == nil {
		u.t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (u *cliFixture) configureModel() *scripted.Model {
	model := sdktest.NewModel(u.t)
	sdktest.WriteFile(u.t, filepath.Join(u.home, "config.toml"), model.Config())
	return model
}

// assertOutput checks the exit code, and that each pattern matches stdout or stderr.
func (r result) assertOutput(t *testing.T, code int, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(r.stdout + r.stderr) {
			t.Errorf("no %q in %+v", pattern, r)
		}
	}
	if r.code != code {
		t.Errorf("expected exit code %d: %+v", code, r)
	}
}

func TestManifests_OneOwnerPerMethod(t *testing.T) {
	servedBy := map[string][]string{}
	for name, manifest := range getBundledManifests() {
		for _, method := range manifest.Methods {
			if !method.Private {
				servedBy[method.Name] = append(servedBy[method.Name], name)
			}
		}
	}
	for _, row := range protocol.Table {
		actual, expected := servedBy[row.Name], []string{row.Owner}
		switch row.Owner {
		case protocol.OwnerHost, protocol.OwnerLater:
			expected = nil
		case protocol.OwnerSignedOut: // any plugin may serve it
			assert.Equal(t, "number of plugins that serve "+row.Name, len(actual), 1)
			expected = actual
		}
		assert.Equal(t, "plugins that serve "+row.Name, actual, expected)
		delete(servedBy, row.Name)
	}
	if len(servedBy) > 0 {
		t.Errorf("public methods missing from protocol.Table: %v", servedBy)
	}
}

func TestCommands_ListingsAndConfigErrors(t *testing.T) {
	t.Parallel()
	u := newCLIFixture(t)
	u.run("", "--version").assertOutput(t, 0, `^spindle \S+ \(protocol 0\.177\.4\)`)
	u.run("", "plugins", "list").assertOutput(t, 0, `thread +bundled +running`, `mcp +bundled +idle`)
	u.run("", "methods").assertOutput(t, 0, `process/spawn +exec +process:processHandle +experimental`, `memory/reset +\(not supported\)`)
	u.run("", "completion", "bash").assertOutput(t, 0, "__start_spindle")
	u.run("", "app-server", "--enable", "no_such_feature").assertOutput(t, 1, "Unknown feature flag: no_such_feature")
	sdktest.WriteFile(t, filepath.Join(u.home, "config.toml"), "\nflavour = 1\n")
	u.run("", "app-server", "--strict-config").assertOutput(t, 1, "config.toml:2:.*: unknown configuration field `flavour`")
	u.run("", "app-server").assertOutput(t, 0)
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	u := newCLIFixture(t)
	u.run("", "doctor").assertOutput(t, 1, `FAIL +account`, `ok +plugins`, `ok +threads`, `sandbox`)
	u.configureModel()
	u.run("", "doctor").assertOutput(t, 0, `ok +account +gpt-5.5`)
	sdktest.WriteFile(t, filepath.Join(u.home, "config.toml"), "model = \n")
	u.run("", "doctor").assertOutput(t, 1, `FAIL +config.toml .*config.toml:1`)
	sdktest.WriteFile(t, filepath.Join(u.home, "spindle", "config.yaml"), "plugins:\n  mine: {command: [/no/such]}\n")
	u.run("", "doctor").assertOutput(t, 1, `FAIL +plugins +mine: .*no such file`)
}

func TestCall(t *testing.T) {
	t.Parallel()
	u := newCLIFixture(t)
	u.run("", "call", "-c", "model=mine", "config/read").assertOutput(t, 0, `"model": "mine"`)
	u.run("\uFEFF{\r\n\"value\": \"é\"}", "call", "mock/experimentalMethod", "-").assertOutput(t, 0, `"echoed": "é"`)
	u.run("", "call", "fs/readFile", "{}").assertOutput(t, 1, "missing field `path` .code -32600, kind invalidParams")
	u.run("", "call", "fs/readFile", "{").assertOutput(t, 2, "not JSON")

	server := sdktest.Listen(t, sdktest.Options{Home: u.home, Listen: "unix://"})
	threadID := server.StartThread(protocol.ThreadStartParams{})
	u.run("", "call", "--remote", "unix://", "thread/loaded/list").assertOutput(t, 0, threadID)
}

func TestArguments_InvalidPrintsUsage(t *testing.T) {
	t.Parallel()
	u := newCLIFixture(t)
	for command, usage := range map[string]string{
		"plugins": "list ", "plugins secret": "list ", "store secret": "copy ", "store copy secret": "copy FROM TO",
		"call": "call METHOD", "doctor secret": "spindle doctor",
	} {
		actual := u.run("", strings.Fields(command)...)
		actual.assertOutput(t, 2, usage)
		assert.NotContains(t, actual.stderr, "secret")
	}
}

func TestProxy_ForwardsStdio(t *testing.T) {
	t.Parallel()
	u := newCLIFixture(t)
	u.run("", "app-server", "proxy").assertOutput(t, 1, "no server is listening")
	sdktest.Listen(t, sdktest.Options{Home: u.home, Listen: "unix://"})
	u.run("GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n", "app-server", "proxy").assertOutput(t, 0, "^HTTP/1.1 200 OK")
}

func TestGenerateJSONSchema(t *testing.T) {
	t.Parallel()
	u := newCLIFixture(t)
	for _, experimental := range []bool{false, true} {
		dir := t.TempDir()
		u.run("", "app-server", "generate-json-schema", "--out", dir, "--experimental="+sdktest.JSON(t, experimental)).assertOutput(t, 0)
		requests, err := jsonschema.NewCompiler().Compile(filepath.Join(dir, "ClientRequest.json"))
		sdktest.Must(t, err)
		for request, valid := range map[string]bool{
			`{"id":1,"method":"fs/readFile","params":{"path":"/a"}}`: true,
			`{"id":1,"method":"fs/readFile","params":{}}`:            false,
			`{"id":"a","method":"account/logout"}`:                   true,
			`{"id":1,"method":"server/diagnostics","params":{}}`:     experimental,
		} {
			value, err := jsonschema.UnmarshalJSON(strings.NewReader(request))
			sdktest.Must(t, err)
			assert.Equal(t, fmt.Sprintf("with experimental=%t, %s is valid", experimental, request), requests.Validate(value) == nil, valid)
		}
		paramsSchema := sdktest.ReadFile(t, filepath.Join(dir, "v2", "ThreadStartParams.json"))
		assert.Equal(t, "experimental field is present", strings.Contains(paramsSchema, "dynamicTools"), experimental)
	}
}

// The tests in e2e/docs build, test and load the generated plugin.
func TestPluginsNew_SDKFlag(t *testing.T) {
	t.Parallel()
	u := newCLIFixture(t)
	source, err := filepath.Abs("../..")
	sdktest.Must(t, err)
	u.run("", "plugins", "new", "greeter", "--sdk", source).assertOutput(t, 0, "go test")
	u.run("", "plugins", "new", "greeter", "--sdk", source).assertOutput(t, 1, "is not empty")
	u.work = filepath.Join(u.work, "greeter")
	u.run("", "doctor").assertOutput(t, 1, "config.yaml +the default") // the working directory's config.yaml is never read
}

func TestExec_OutputAndApprovals(t *testing.T) {
	t.Parallel()
	u := newCLIFixture(t)
	model := u.configureModel()
	model.Reply(scripted.Run(`printf 'from the \033[2Jsandbox'`))
	model.Reply(scripted.RunEscalated("touch declined"))
	model.Reply(scripted.Patch("*** Begin Patch\n*** Add File: new\n+a line\n*** End Patch"))
	model.Reply(scripted.RunEscalated("touch unanswered"))
	model.Reply(scripted.Say("All ", "done."))
	actual, ttyOutput := u.runWithTerminal("", ttyInput{replies: []string{"n\n", "y\n", "\x04"}}, "exec", "do", "it")
	assert.Contains(t, ttyOutput, "touch declined", "+a line", "Apply this patch? [y/N]")
	actual.assertOutput(t, 0, "\nfrom the \uFFFD.2Jsandbox\n", `\[declined\]`, `add .*new\n\+a line\n`, `\[patch completed\]`)
	if entries, _ := os.ReadDir(u.work); actual.stdout != "All done.\n" || len(entries) != 1 || entries[0].Name() != "new" {
		t.Errorf("stdout is %q, and the directory contains %v", actual.stdout, entries)
	}

	model.Reply(scripted.Say("Again."))
	threadID := regexp.MustCompile(`--resume (\S+)`).FindStringSubmatch(actual.stderr)[1]
	u.run("a prompt on stdin", "exec", "--resume", threadID, "-").assertOutput(t, 0, "Again.")
	assert.Contains(t, model.Requests()[5].Body, "All done.", "a prompt on stdin")
}

func TestExec_StreamAndInterrupt(t *testing.T) {
	t.Parallel()
	u := newCLIFixture(t)
	u.configureModel().Reply(scripted.StartMessage("First line.\n"), scripted.Hold(nil))
	var stderr strings.Builder
	cmd := u.newCommand("exec", "go on")
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	sdktest.Must(t, err)
	sdktest.Must(t, cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	sdktest.Must(t, err)
	sdktest.Must(t, cmd.Process.Signal(os.Interrupt))
	_, err = io.Copy(io.Discard, stdout)
	sdktest.Must(t, err)
	_ = cmd.Wait()
	result{line, stderr.String(), cmd.ProcessState.ExitCode()}.assertOutput(t, 1, "^First line.", "the turn was interrupted")
}

func TestExec_MissingCredentials(t *testing.T) {
	t.Parallel()
	newCLIFixture(t).run("", "exec", "hello").assertOutput(t, 1, "auth.json", "model_provider.*config.toml")
}
