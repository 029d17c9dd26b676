package main

import (
	"bufio"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"spindle"
	"spindle/sdk/sdktest/scripted"
)

// methodWorkloads time each method that has no dedicated workload.
var methodWorkloads = []workload{
	{name: "methods", run: measureSmallInputs},
	{name: "large-files", run: measureLargeFiles},
	{name: "large-thread", run: measureLargeThread},
	{name: "large-home", run: measureLargeHome},
	{name: "services", run: measureServices},
	{name: "signed-out", run: func(t *target) { t.runScript(t.launch(), "signed-out", 5, variables{}) }},
	{name: "own-methods", run: measureSpindleOnlyMethods, spindleOnly: true},
}

const bundlesConfig = "features.plugins = true\nfeatures.apps = false\nfeatures.step_model_switching = true\n"

func measureSmallInputs(t *target) {
	t.prepareOnce(func() {
		createSkills(t.work, 20)
		createMarketplace(t.work, 1, 0)
		createClone(t.work, 1)
	})
	writeFile(filepath.Join(t.home, "config.toml"), t.model.Config()+bundlesConfig)
	t.runScript(t.launch(), "methods", 5, variables{})
}

func measureLargeFiles(t *target) {
	t.prepareOnce(func() {
		createTree(filepath.Join(t.work, "tree"), 40_000)
		for i := range 20_000 {
			writeFile(filepath.Join(t.work, "flat", fmt.Sprint("file-", i)), "")
		}
		for i := range 500 {
			writeFile(filepath.Join(t.work, "project", fmt.Sprint(i/20), fmt.Sprint(i)), generateText(4000))
		}
		writeFile(filepath.Join(t.work, "log"), generateText(900_000))
		createClone(t.work, 200)
		time.Sleep(3 * time.Second) // as in a real tree, the files must not be recently modified when they are read
	})
	t.runScript(t.launch(), "large-files", 3, variables{"MIB": generateBase64(1 << 20), "MIB12": generateBase64(12 << 20)})
}

func measureLargeThread(t *target) {
	t.prepareOnce(func() { t.threadID = createLongThread(t, 200) })
	t.writeConfig("model_auto_compact_token_limit = 100000000\n")
	s := t.launch()
	t.runScript(s, "large-thread", 3, variables{"LONG": t.threadID, "TEXT": generateText(500_000)})
}

func measureLargeHome(t *target) {
	t.prepareOnce(func() {
		createSkills(t.work, 500)
		createMarketplace(t.work, 200, 300)
	})
	var projects strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&projects, "[projects.\"/home/user/code/project-%d\"]\ntrust_level = \"trusted\"\n", i)
	}
	writeFile(filepath.Join(t.home, "config.toml"), t.model.Config()+bundlesConfig+projects.String())
	t.runScript(t.launch(), "large-home", 3, variables{})
}

// measureServices times the methods that need another server.
func measureServices(t *target) {
	voiceServer, mcpServer := scripted.StartVoice(), startMcpServer(100)
	defer voiceServer.Close()
	defer mcpServer.Close()
	defer t.stopAll()
	t.writeConfig(voiceServer.Config() + fmt.Sprintf(`model_providers.local.env_key = "HOME"
mcp_oauth_credentials_store = "file"
mcp_servers.bench.url = "%s/open"
mcp_servers.guarded = {url = "%[1]s/guarded"}
`, mcpServer.URL))
	t.runScript(t.launch(), "services", 3, variables{"AUDIO": generateBase64(4800)})
}

// measureRemoteEnvironment uses Codex's exec-server for both targets.
func measureRemoteEnvironment(t *target) {
	execServer := exec.Command(t.peer, "exec-server", "--listen", "ws://127.0.0.1:0")
	execServer.Dir, execServer.Env = t.work, append(os.Environ(), "CODEX_HOME="+t.home, "HOME="+t.home)
	output := must(execServer.StdoutPipe())
	abortOnError(execServer.Start())
	defer func() { _, _ = execServer.Process.Kill(), execServer.Wait() }()
	defer t.stopAll()
	address := strings.TrimSpace(must(bufio.NewReader(output).ReadString('\n')))
	t.runScript(t.launch(), "remote", 5, variables{"EXEC_SERVER_URL": address})
}

// measureSpindleOnlyMethods times the methods that Codex lacks or serves only through OpenAI's servers.
func measureSpindleOnlyMethods(t *target) {
	discardBody := func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }
	uploadServer := httptest.NewServer(http.HandlerFunc(discardBody))
	defer uploadServer.Close()
	mcpServerPath := filepath.Join(t.work, "events")
	t.prepareOnce(func() { abortOnError(buildBinary("spindle/plugins/mcp/testdata/server", mcpServerPath)) })
	t.writeConfig(fmt.Sprintf("mcp_servers.events.command = %q\n", mcpServerPath))
	feedbackEntry := fmt.Sprintf("{bundled: feedback, settings: {upload_url: %q}}", uploadServer.URL)
	hostConfig := strings.Replace(spindle.DefaultConfig, "{bundled: feedback}", feedbackEntry, 1)
	writeFile(filepath.Join(t.home, "spindle", "config.yaml"), hostConfig)
	t.runScript(t.launch(), "own-methods", 5, variables{})
}

func generateText(byteCount int) string {
	return strings.Join(generateWords(byteCount/3), "")[:byteCount]
}

func generateBase64(byteCount int) string {
	data := make([]byte, byteCount)
	must(rand.Read(data))
	return base64.StdEncoding.EncodeToString(data)
}

func createSkills(workDir string, count int) {
	for i := range count {
		path := filepath.Join(workDir, "skills", fmt.Sprint("skill-", i), "SKILL.md")
		writeFile(path, "---\ndescription: Does a job.\n---\nHow to do it.\n")
	}
}

// createMarketplace creates bundles. The first is named "tool" and contains the given number of files.
func createMarketplace(workDir string, bundleCount, fileCount int) {
	var entries []string
	for i := range bundleCount {
		name := strings.TrimSuffix(fmt.Sprint("tool-", i), "-0")
		entries = append(entries, fmt.Sprintf(`{"name":%q,"source":"./%[1]s"}`, name))
		writeFile(filepath.Join(workDir, "market", name, ".codex-plugin/plugin.json"), fmt.Sprintf(`{"name":%q,"version":"1.0.0"}`, name))
	}
	for i := range fileCount {
		writeFile(filepath.Join(workDir, "market/tool/lib", fmt.Sprint(i/20), fmt.Sprint(i)), generateText(4000))
	}
	writeFile(
		filepath.Join(workDir, "market/.agents/plugins/marketplace.json"),
		`{"name":"market","plugins":[`+strings.Join(entries, ",")+`]}`,
	)
}

// createClone creates a git clone with this number of modified files, and a tenth as many untracked ones.
func createClone(workDir string, fileCount int) {
	git := exec.Command("sh", "-ec", `git init -q origin; cd origin; for i in $(seq $0); do seq 300 >file$i; done; git add .
		git -c user.name=bench -c user.email=bench@example.com commit -qm one; cd ..; git clone -q origin clone; cd clone
		for i in $(seq $0); do echo more >>file$i; done; for i in $(seq $(($0 / 10))); do seq 300 >new$i; done`, fmt.Sprint(fileCount))
	git.Dir = workDir
	abortOnError(git.Run())
}
