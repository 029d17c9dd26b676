//go:build interop

package interop

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"spindle/sdk/sdktest"
)

// uiConfig disables animations and shows the states that the tests wait for.
const uiConfig = `check_for_update_on_startup = false
analytics.enabled = false
[tui]
animations = false
show_tooltips = false
terminal_title = ["run-state"]
status_line = ["model-with-reasoning", "thread-title", "permissions"]
`

// tui is Codex's terminal UI, running in tmux and connected to a listener.
type tui struct {
	*clientFixture
	listen  string
	host    *sdktest.Server
	tmuxDir string
	uiHome  string
}

func TestTerminalUI_CoreWorkflow(t *testing.T) {
	t.Parallel()
	for name, listen := range map[string]string{"ws": "ws://127.0.0.1:0", "unix": "unix://"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newClientFixture(t)
			testCoreWorkflow(f, openTUI(f, listen))
		})
	}
}

func openTUI(f *clientFixture, listen string) *tui {
	u := newTUI(f, listen)
	u.open()
	return u
}

func newTUI(f *clientFixture, listen string) *tui {
	u := &tui{clientFixture: f, listen: listen, tmuxDir: f.t.TempDir(), uiHome: f.t.TempDir()}
	sdktest.WriteFile(f.t, filepath.Join(u.uiHome, "config.toml"), offlineConfig+uiConfig)
	u.runTmux("new-session", "-d", "-s", "keepalive", "sleep 600")
	f.t.Cleanup(func() { u.runTmux("kill-server") })
	return u
}

func (u *tui) runTmux(args ...string) string {
	u.t.Helper()
	cmd := exec.Command("tmux", append([]string{"-u", "-f", "/dev/null", "-S", "tmux"}, args...)...)
	cmd.Dir, cmd.Env = u.tmuxDir, append(u.buildEnv(), "CODEX_HOME="+u.uiHome)
	output, err := cmd.CombinedOutput()
	if err != nil {
		u.t.Fatalf("tmux %v: %v: %s", args, err, output)
	}
	return string(output)
}

func (u *tui) open(args ...string) {
	u.startServer()
	u.startUI(u.host.Address(), args...)
	u.awaitReady()
}

func (u *tui) startServer(args ...string) {
	u.host = sdktest.Listen(u.t,
		sdktest.Options{Binary: u.server, Home: u.home, Work: u.work, Listen: u.listen, Args: args, NoConnection: true})
	host := u.host
	u.t.Cleanup(func() { // before the server stops
		if u.t.Failed() && u.host == host {
			u.t.Log(u.captureScreen())
		}
	})
}

func (u *tui) startUI(address string, args ...string) {
	command := strings.Join(append(append([]string{getPeerBinary(u.t)}, args...), "--remote", address), " ")
	u.runTmux("new-session", "-d", "-s", "ui", "-x", "150", "-y", "150", "-c", u.work, command+"; echo The UI has ended.; sleep 600")
}

func (u *tui) awaitReady() {
	u.t.Helper()
	u.awaitText("for agents")
	u.awaitText("gpt-5.5")
	u.awaitIdle()
}

func (u *tui) captureScreen() string { return u.queryPane("capture-pane") }

// queryPane limits the polling rate with a pause, because each query starts a tmux process.
func (u *tui) queryPane(command string, args ...string) string {
	time.Sleep(25 * time.Millisecond)
	return u.runTmux(append([]string{command, "-p", "-t", "ui"}, args...)...)
}

func (u *tui) sendKeys(keys ...string) {
	u.runTmux(append([]string{"send-keys", "-t", "ui"}, keys...)...)
}

func (u *tui) awaitText(text string) {
	u.t.Helper()
	sdktest.WaitUntil(u.t, "the screen to show "+text,
		func() bool { return strings.Contains(strings.ToLower(u.captureScreen()), strings.ToLower(text)) })
}

func (u *tui) awaitAbsent(text string) {
	u.t.Helper()
	sdktest.WaitUntil(u.t, "the screen to stop showing "+text, func() bool { return !strings.Contains(u.captureScreen(), text) })
}

// paste is used instead of typing, because the UI treats an Enter during fast typing as part of a paste.
func (u *tui) paste(text string) {
	u.runTmux("set-buffer", "--", text, ";", "paste-buffer", "-p", "-t", "ui")
}

func (u *tui) send(prompt string) {
	u.t.Helper()
	u.paste(prompt)
	u.awaitText(strings.TrimPrefix(prompt, "!"))
	u.sendKeys("Enter")
}

func (u *tui) awaitIdle() {
	u.t.Helper()
	sdktest.WaitUntil(u.t, "the UI to be idle", func() bool { return u.queryPane("display-message", "#{pane_title}") == "Ready\n" })
}

func (u *tui) answerApproval(approve bool) {
	u.t.Helper()
	u.awaitText("Would you like to")
	key := "y"
	if !approve {
		option := regexp.MustCompile(`(\d)\. No, continue`).FindStringSubmatch(u.captureScreen())
		if option == nil {
			u.t.Fatal("the approval dialog has no option to decline and continue")
		}
		key = option[1]
	}
	u.sendKeys(key)
}

func (u *tui) interrupt() {
	u.sendKeys("Escape")
	u.awaitText("interrupted")
}

func (u *tui) restart() {
	u.runTmux("kill-session", "-t", "ui")
	u.host.Stop()
	u.open("resume", "--last")
	u.awaitText("This would go on.")
}
