//go:build interop

package interop

import (
	"flag"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"spindle"
	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

var screenshotPath = flag.String("screenshot", "", "save a screenshot of the inspector in this `file`")

// browser is a tab of headless Chromium, driven by its DevTools protocol.
type browser struct {
	*sdktest.Conn
	t *testing.T
}

func openBrowser(t *testing.T) browser {
	profile := t.TempDir()
	// Chromium's sandbox does not start as root, and it loads only our page.
	cmd := exec.Command("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--hide-scrollbars",
		"--remote-debugging-port=0", "--user-data-dir="+profile, "about:blank")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	assert.NoError(t, cmd.Start())
	t.Cleanup(func() {
		assert.NoError(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL))
		_ = cmd.Wait() // it was killed
		sdktest.WaitUntil(t, "the removal of Chromium's profile", func() bool { return os.RemoveAll(profile) == nil })
	})
	var port string
	sdktest.WaitUntil(t, "Chromium's port", func() (whole bool) {
		text, _ := os.ReadFile(filepath.Join(profile, "DevToolsActivePort"))
		port, _, whole = strings.Cut(string(text), "\n")
		return whole
	})
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, "http://127.0.0.1:"+port+"/json/new", nil)
	assert.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	assert.NoError(t, err)
	defer response.Body.Close()
	tab, err := io.ReadAll(response.Body)
	assert.NoError(t, err)
	return browser{sdktest.Dial(t, protocol.Text(protocol.Member(tab, "webSocketDebuggerUrl")), sdktest.Options{SkipInitialize: true}), t}
}

func (b browser) navigate(url string) {
	b.MustCallJSON("Page.navigate", `{"url":`+sdktest.JSON(b.t, url)+`}`)
}

func (b browser) evaluate(script string) string {
	result := b.MustCallJSON("Runtime.evaluate", `{"expression":`+sdktest.JSON(b.t, "String("+script+")")+`}`)
	return protocol.Text(protocol.Member(protocol.Member(result, "result"), "value"))
}

// awaitRow waits until one row or paragraph of the element id contains all of parts.
func (b browser) awaitRow(id string, parts ...string) {
	b.t.Helper()
	sdktest.WaitUntil(b.t, "#"+id+" to show "+strings.Join(parts, ", "), func() bool {
		text := b.evaluate(`[...document.querySelectorAll("#` + id + ` tr, p#` + id + `")].map(e => e.textContent).join("\n")`)
		return slices.ContainsFunc(strings.Split(text, "\n"), func(line string) bool {
			return containsAll(line, parts)
		})
	})
}

func (b browser) saveScreenshot(file string) {
	var imageData struct {
		Data []byte `json:"data"`
	}
	assert.NoError(b.t, protocol.Unmarshal(b.MustCallJSON("Page.captureScreenshot", `{}`), &imageData))
	sdktest.WriteFile(b.t, file, string(imageData.Data))
}

func TestInspector_InChromium(t *testing.T) {
	t.Parallel()
	b, model := openBrowser(t), sdktest.NewModel(t)
	b.MustCallJSON("Emulation.setDeviceMetricsOverride", `{"width":1360,"height":742,"deviceScaleFactor":1,"mobile":false}`)
	s := sdktest.Listen(t, sdktest.Options{
		Model:          model,
		Config:         `approval_policy = "on-request"` + "\n",
		Args:           []string{"--inspect", "127.0.0.1:0"},
		SkipInitialize: true,
		HostConfig: spindle.DefaultConfig + "  policy: {command: [" + sdktest.Build(
			t,
			"spindle/examples/guard",
		) + "], guard: true, settings: {deny: [fs/remove]}}\n",
	})
	_, rest, _ := strings.Cut(s.Stderr(), "its link is in: ")
	file, _, _ := strings.Cut(rest, "\n")
	link := strings.TrimSpace(sdktest.ReadFile(t, file))
	page, token, _ := strings.Cut(link, "#")

	b.navigate(page)
	b.awaitRow("status", "it contains the token")
	b.navigate(link)
	b.awaitRow("status", "live")
	b.awaitRow("connections", "#1", "no name")
	assert.Equal(t, "address bar", b.evaluate("location.href"), page)

	// Set up a turn that waits for approval, and two requests that wait for a suspended plugin.
	initializeClient := func(c *sdktest.Conn, name, version string) {
		sdktest.Call(c, protocol.Initialize, protocol.InitializeParams{ClientInfo: protocol.ClientInfo{Name: name, Version: version}})
	}
	initializeClient(s.Conn, "editor", "1.4.0")
	terminal := s.Connect(sdktest.Options{SkipInitialize: true})
	initializeClient(terminal, "terminal", "0.9.2")
	sdktest.Call(terminal, protocol.FsGetMetadata, protocol.FsGetMetadataParams{Path: "/"})
	s.KillPlugin("fs")
	stopped := s.PluginPID("config")
	sdktest.Call(s, protocol.ModelList, protocol.ModelListParams{})
	sdktest.Call(s, protocol.AccountRead, protocol.GetAccountParams{})
	sdktest.CallError(terminal, protocol.FsRemove, protocol.FsRemoveParams{Path: "/private-path"}, "refused")
	b.awaitRow("requests", "fs/remove", "#2 terminal", "refused")
	b.awaitRow("plugins", "fs", "running", "MiB", "01")
	sdktest.Call(terminal, protocol.ThreadList, protocol.ThreadListParams{})
	model.Reply(scripted.RunEscalated("echo private-command"))
	model.Reply(scripted.Say("private-answer"))
	thread := s.StartThread(protocol.ThreadStartParams{})
	turn := s.StartTurn(thread, "private-prompt")
	approval := sdktest.AwaitRequest(s, protocol.ServerRequest[protocol.Raw, protocol.Raw]{Name: "item/commandExecution/requestApproval"})
	b.awaitRow("serverRequests", "item/commandExecution/requestApproval", thread, "#1")

	assert.NoError(t, syscall.Kill(stopped, syscall.SIGSTOP))
	for _, request := range [][2]string{
		{"config/value/write", `{"keyPath":"instructions","value":"private-value","mergeStrategy":"replace"}`},
		{"config/read", `{}`},
	} {
		_, err := terminal.Client.Begin(request[0], protocol.Raw(request[1]))
		assert.NoError(t, err)
	}
	b.awaitRow("queues", "global:config", "config/value/write #2", "config/read #2")
	b.awaitRow("requests", "config/read", "in queue")
	assert.Equal(t, "queued method", b.evaluate(`document.querySelector("#queues td:last-child .code").textContent`), "config/read")
	if *screenshotPath != "" {
		b.saveScreenshot(*screenshotPath)
	}
	state := b.evaluate(
		`(r => (r.open("GET", "state", false), r.setRequestHeader("Authorization", "Bearer ` + token +
			`"), r.send(), r.responseText))(new XMLHttpRequest)`,
	)
	assert.Contains(t, state, thread)
	assert.NotContains(t, state, "private-", s.Home)
	assert.NoError(t, syscall.Kill(stopped, syscall.SIGCONT))
	approval.Answer(protocol.Raw(`{"decision":"decline"}`))
	s.AwaitTurn(turn)
	b.awaitRow("queues", "No queue is in use")
	b.awaitRow("serverRequests", "No server request is open")
	b.awaitRow("requests", "config/read", "ok")

	const markup = `<img src=x onerror="document.title='ran'">`
	markupClient := s.Connect(sdktest.Options{SkipInitialize: true})
	initializeClient(markupClient, markup, "<b>1</b>")
	sdktest.CallError(markupClient, protocol.Method[protocol.Empty, protocol.Empty]{Name: markup}, protocol.Empty{}, "unknown variant")
	b.awaitRow("connections", markup, "<b>1</b>")
	b.awaitRow("requests", markup+"#3", "unknownMethod")
	titleAndCount := b.evaluate(`[document.title, document.querySelectorAll("img, b").length]`)
	assert.Equal(t, "title and count of injected elements", titleAndCount, "Spindle inspector,0")

	b.evaluate(`document.getElementById("pause").click()`)
	b.awaitRow("status", "paused")
	s.Stop()
	b.evaluate(`document.getElementById("pause").click()`)
	b.awaitRow("status", "The host is not responding")
}
