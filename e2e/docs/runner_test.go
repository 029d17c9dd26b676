package docs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const modelAnswer = "It serves editors."

// respondToRequest calls the scaffolded plugin's tool if the request declares it.
func respondToRequest(request scripted.Request) []scripted.Step {
	switch {
	case request.Last().IsOutput():
		return []scripted.Step{scripted.Say(request.Last().Text())}
	case strings.Contains(string(request.Body), "greeter_greet"):
		return []scripted.Step{scripted.CallTool("greeter_greet", `{"name":"Ada"}`)}
	}
	return []scripted.Step{scripted.Say(modelAnswer)}
}

// commandRunner runs a page's commands in a new home directory with the README's configuration.
type commandRunner struct {
	t             *testing.T
	dir           string
	env           []string
	substitutions *strings.Replacer
}

var uuidPattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

func newCommandRunner(t *testing.T, p page) *commandRunner {
	t.Helper()
	home, err := os.MkdirTemp("", "docs") // a short path, because socket paths are limited in length
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(home)) })
	model := sdktest.NewModel(t)
	model.Script(respondToRequest)
	config := readManual(t)[0].blocks["toml"][0] + fmt.Sprintf("model_providers.ollama.base_url = %q\n", model.URL())
	sdktest.WriteFile(t, filepath.Join(home, ".codex", "config.toml"), config)

	r := &commandRunner{t: t, dir: t.TempDir(), substitutions: newSubstitutions(t, home)}
	r.env = append(newToolchainEnv(t), "HOME="+home, "CODEX_HOME=", "SPINDLE_CONFIG=", "GOBIN="+filepath.Join(home, "bin"),
		fmt.Sprintf("PATH=%s/bin:%s:%s", home, filepath.Dir(sdktest.Binary(t)), os.Getenv("PATH")))
	switch p.name() {
	case "extensions.md":
		blocks := p.blocks["json"]
		sdktest.WriteFile(t, filepath.Join(home, "team/.agents/plugins/marketplace.json"),
			blocks[slices.IndexFunc(blocks, func(block string) bool { return strings.Contains(block, `"team"`) })])
		sdktest.WriteFile(t, filepath.Join(home, "team/kit/.codex-plugin/plugin.json"), `{"name": "kit"}`)
	case "files.md":
		sdktest.WriteFile(t, filepath.Join(home, "app", "server.go"), "package app\n")
	case "threads.md":
		r.runCommand("spindle exec 'Fix the failing test'")
		threadID := uuidPattern.FindString(r.runCommand("spindle call thread/list"))
		r.env = append(r.env, "THREAD_ID="+threadID)
	case "fleet.md":
		r.runCommand("spindle exec 'A thread to copy'")
	}
	return r
}

// newSubstitutions replaces the ports, paths and programs that the manual assumes but a test cannot rely on.
func newSubstitutions(t *testing.T, home string) *strings.Replacer {
	t.Helper()
	pairs := []string{
		":4500", ":0", ":7070", ":0",
		"THREAD_ID", "$THREAD_ID",
		"/src/app", filepath.Join(home, "app"),
		"/src/team", filepath.Join(home, "team"),
		"postgres://spindle@db.example.com/spindle", filepath.Join(home, "fleet.sqlite"), // the thread plugin's tests copy to PostgreSQL
		"openssl rand -hex 32", "echo " + strings.Repeat("5e", 32),
	}
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-trimpath", Value: "true"}) {
		pairs = append(pairs, "plugins new", fmt.Sprintf("plugins new --sdk %q", getRepositoryRoot(t))) // the binary has no source path
	}
	return strings.NewReplacer(pairs...)
}

// newToolchainEnv returns an environment in which Go's caches and settings keep their paths when HOME changes.
func newToolchainEnv(t *testing.T) []string {
	t.Helper()
	names := []string{"GOCACHE", "GOMODCACHE", "GOPATH", "GOENV"}
	values, err := exec.Command("go", append([]string{"env"}, names...)...).Output()
	assert.NoError(t, err)
	cache, err := os.UserCacheDir()
	assert.NoError(t, err)
	env := append(os.Environ(), "XDG_CACHE_HOME="+cache, "XDG_CONFIG_HOME="+disableGoTelemetry(t))
	for i, value := range strings.Split(string(values), "\n")[:len(names)] {
		env = append(env, names[i]+"="+value)
	}
	return env
}

// disableGoTelemetry returns a config directory that turns off telemetry, whose files are written after the go command exits.
func disableGoTelemetry(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	sdktest.WriteFile(t, filepath.Join(dir, "go", "telemetry", "mode"), "off")
	return dir
}

// runCommand runs one command, which must succeed, and returns its output.
func (r *commandRunner) runCommand(command string) string {
	r.t.Helper()
	command = r.substitutions.Replace(command)
	if dir, ok := strings.CutPrefix(command, "cd "); ok {
		r.dir = filepath.Join(r.dir, dir)
		return ""
	}
	if strings.HasPrefix(command, "spindle app-server --listen") {
		return r.runServer(command)
	}
	cmd := r.newBashCommand(command)
	if strings.HasSuffix(command, "app-server") {
		cmd.Stdin = strings.NewReader(`{"id":1,"method":"initialize","params":{"clientInfo":{"name":"reader","version":"1"}}}` + "\n")
	}
	output, err := cmd.CombinedOutput()
	if err != nil {
		r.t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return string(output)
}

func (r *commandRunner) newBashCommand(command string) *exec.Cmd {
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", command)
	cmd.Dir, cmd.Env = r.dir, r.env
	if strings.Contains(command, " ./cmd/spindle") {
		cmd.Dir = getRepositoryRoot(r.t)
	}
	return cmd
}

var listenAddressPattern = regexp.MustCompile(`listening on: (.+)\n`)

// runServer starts a server that runs until the test ends, and returns the output of one request to it.
func (r *commandRunner) runServer(command string) string {
	r.t.Helper()
	log, err := os.Create(filepath.Join(r.t.TempDir(), "stderr"))
	assert.NoError(r.t, err)
	cmd := r.newBashCommand("exec " + command)
	cmd.Stderr = log
	assert.NoError(r.t, cmd.Start())
	assert.NoError(r.t, log.Close())
	r.t.Cleanup(func() {
		assert.NoError(r.t, cmd.Process.Signal(syscall.SIGTERM))
		if err := cmd.Wait(); err != nil {
			r.t.Errorf("%s: %v\n%s", command, err, sdktest.ReadFile(r.t, log.Name()))
		}
	})
	var address []string
	sdktest.WaitUntil(r.t, command+" to listen", func() bool {
		address = listenAddressPattern.FindStringSubmatch(sdktest.ReadFile(r.t, log.Name()))
		return address != nil
	})
	call := "spindle call thread/list --remote " + address[1]
	if _, file, ok := strings.Cut(command, "--ws-token-file "); ok {
		call = fmt.Sprintf("TOKEN=$(cat %s) %s --remote-auth-token-env TOKEN", file, call)
	}
	return r.runCommand(call)
}
