//go:build interop

package interop

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const anyPort = "ws://127.0.0.1:0"

func (u *tui) runSlashCommand(text, expectedTexts string) {
	u.t.Helper()
	u.send(text)
	u.awaitText(expectedTexts)
}

// selectOption selects label in a numbered list.
func (u *tui) selectOption(label string) {
	u.t.Helper()
	var option []string
	pattern := regexp.MustCompile(`(\d)\. ` + regexp.QuoteMeta(label))
	sdktest.WaitUntil(u.t, "the choice "+label, func() bool {
		option = pattern.FindStringSubmatch(u.captureScreen())
		return option != nil
	})
	u.sendKeys(option[1])
}

// pressUntilAbsent presses key until text disappears, because the sign-in screens ignore keys just after they open.
func (u *tui) pressUntilAbsent(key, text string) {
	u.t.Helper()
	const retryInterval = time.Second
	u.awaitText(text)
	var pressedAt time.Time
	sdktest.WaitUntil(u.t, key+" to clear "+text, func() bool {
		if time.Since(pressedAt) > retryInterval {
			u.sendKeys(key)
			pressedAt = time.Now()
		}
		return !strings.Contains(u.captureScreen(), text)
	})
}

// assertNoErrorOrWarning checks the screen for the UI's error marker ■ and warning marker ⚠.
func (u *tui) assertNoErrorOrWarning() {
	u.t.Helper()
	assert.NotContains(u.t, u.captureScreen(), "■")
	if !strings.Contains(u.captureScreen(), "⚠") {
		return
	}
	u.sendKeys("F2")
	u.awaitText("Warnings ·")
	first := u.captureScreen()
	u.sendKeys("Right")
	assert.Contains(u.t, first+u.captureScreen(), "1 of 1", "could not find bubblewrap") // the UI shows this warning with any server
	u.sendKeys("Escape")
	u.awaitAbsent("Warnings ·")
	assert.NotContains(u.t, u.captureScreen(), "⚠")
}

func (u *tui) listThreadNames(archived bool) string {
	conn := u.host.Connect(sdktest.Options{})
	defer conn.Close()
	var names []string
	for _, thread := range sdktest.Call(conn, protocol.ThreadList, protocol.ThreadListParams{Archived: &archived}).Data {
		names = append(names, protocol.Deref(thread.Name))
	}
	return strings.Join(slices.Compact(names), ", ") // Codex lists a reverted thread twice
}

func (u *tui) awaitThreads(open, archived string) {
	u.t.Helper()
	sdktest.WaitUntil(u.t, fmt.Sprintf("the threads %q, and %q archived", open, archived), func() bool {
		assert.NotContains(u.t, u.captureScreen(), "■")
		return u.t.Failed() || u.listThreadNames(false) == open && u.listThreadNames(true) == archived
	})
}

func TestTerminalUI_Commands(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t)
	f.createDirtyRepository()
	u := openTUI(f, anyPort)

	f.runScriptedTurn(u, "first prompt", "First answer.")
	u.awaitText("A title")
	f.testSteering(u, u.send)

	u.runSlashCommand("!echo $((6*7)) from the user", "42 from the user")
	u.awaitIdle()
	u.runSlashCommand("/diff", "+uncommitted line")
	u.sendKeys("Escape")
	u.awaitAbsent("+uncommitted line")

	imageData, err := base64.StdEncoding.DecodeString(onePixelPNG)
	assert.NoError(t, err)
	sdktest.WriteFile(t, filepath.Join(f.work, "dot.png"), string(imageData))
	u.paste(filepath.Join(f.work, "dot.png"))
	u.awaitText("[Image #1]")
	f.runScriptedTurn(u, "what is this", "A red dot.")
	f.assertModelInputContains("data:image/png;base64,", "42 from the user")

	awaitExit := f.startBackgroundCommand(u)
	u.runSlashCommand("/ps", "• cat pipe")
	u.runSlashCommand("/stop", "Stopping all background terminals")
	awaitExit()

	f.queueResponse(scripted.Say(reviewFindings))
	u.send("/review")
	u.selectOption("Review uncommitted changes")
	u.awaitText("Off by one")
	u.awaitIdle()

	f.testGoal(u, func() { u.runSlashCommand("/goal clear", "Goal cleared") })

	f.queueResponse(scripted.Say("The summary so far."))
	u.runSlashCommand("/compact", "Context compacted")
	u.awaitIdle()
	f.runScriptedTurn(u, "carry on", "Carrying on.")
	f.assertModelInputContains("The summary so far.")
	f.assertModelInputNotContains("First answer.")
	u.assertNoErrorOrWarning()
}

func TestTerminalUI_Settings(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t)
	u := openTUI(f, anyPort)

	f.runScriptedTurn(u, "try to write", "It was denied.", scripted.Run("touch before"))
	u.awaitText("· Read Only")
	u.send("/permissions")
	u.selectOption("Ask for approval")
	u.awaitText("Permission selection requested")
	u.awaitAbsent("Read Only")
	u.runSlashCommand("/fast", "Service tier set to priority")
	f.awaitHomeFile("config.toml", "service_tier")
	f.runScriptedTurn(u, "write again", "It was written.", scripted.Run("touch after"))
	f.assertModelInputContains(`"service_tier":"priority"`)
	if f.workFileExists("before") || !f.workFileExists("after") {
		t.Errorf("written when read-only: %t; when allowed: %t", f.workFileExists("before"), f.workFileExists("after"))
	}
	u.runSlashCommand("/fast", "Service tier set to default")

	u.runSlashCommand("/experimental", "[ ]")
	u.sendKeys("Space")
	u.awaitText("[x]")
	u.sendKeys("Enter")
	f.awaitHomeFile("config.toml", "= true")
	u.awaitAbsent("Experimental features")

	u.runSlashCommand("/plan", "Plan mode (")
	f.runInteractiveTurn(u, "ask me", "Blue it is.", func() { u.selectOption("Blue") },
		scripted.CallTool("request_user_input", userInputArguments))
	f.assertToolOutputContains("Blue")
	f.assertModelInputNotContains("service_tier")
	f.queueResponse(scripted.Say("<proposed_plan>\nPaint it blue.\n</proposed_plan>"))
	f.runInteractiveTurn(u, "plan it", "Painted.", func() {
		u.awaitText("Proposed Plan")
		u.selectOption("Yes, implement this plan")
	})
	f.assertModelInputContains("Paint it blue.")
	u.awaitAbsent("Plan mode (")
	u.assertNoErrorOrWarning()
}

func TestTerminalUI_Threads(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t)
	u := openTUI(f, anyPort)
	f.runScriptedTurn(u, "first prompt", "First answer.")
	u.awaitText("A title")
	u.send("/rename The source")
	u.awaitThreads("The source", "")

	u.runSlashCommand("/side", "Ask a follow-up question")
	f.runScriptedTurn(u, "an aside", "Said aside.")
	f.assertModelInputContains("First answer.")
	u.sendKeys("C-c")
	u.awaitAbsent("Said aside.")

	f.runScriptedTurn(u, "a prompt to edit", "An answer to take back.")
	f.assertModelInputNotContains("an aside")
	u.sendKeys("Escape")
	u.awaitText("esc again")
	u.sendKeys("Escape")
	u.awaitText("rewind")
	u.sendKeys("Enter")
	u.awaitText("Conversation reverted")
	u.awaitText("› a prompt to edit")
	f.runScriptedTurn(u, ", edited", "A better answer.")
	f.assertModelInputContains("a prompt to edit, edited")
	f.assertModelInputNotContains("to take back")

	u.runSlashCommand("/fork", "Fork created")
	f.runScriptedTurn(u, "name yourself", "Named.", callNamespacedTool("codex_tui", "set_thread_title", `{"title":"The fork"}`))
	f.assertModelInputContains("A better answer.")
	u.awaitThreads("The fork, The source", "")
	u.assertNoErrorOrWarning()

	u.send("/delete")
	u.selectOption("Yes")
	u.awaitThreads("The source", "")
	u.runTmux("kill-session", "-t", "ui")
	u.startUI(u.host.Address(), "resume", "--last")
	u.awaitText("A better answer.")
	u.awaitReady()
	u.send("/archive")
	u.selectOption("Yes")
	u.awaitThreads("", "The source")
}

func TestTerminalUI_McpServers(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t, "mcp_optional_startup_grace_ms = 0", fmt.Sprintf("mcp_servers.remote.url = '%s/mcp'", serveTools(t)))
	u := openTUI(f, anyPort)
	f.runInteractiveTurn(u, "greet me", "Greeted.", func() { u.selectOption("Howdy") }, callNamespacedTool("mcp__remote", "greet", "{}"))
	f.assertToolOutputContains("greeted with Howdy")
	f.runInteractiveTurn(u, "wipe it", "Wiped.", func() { u.selectOption("Allow") }, callNamespacedTool("mcp__remote", "wipe", "{}"))
	f.assertToolOutputContains("wiped clean")
	u.runSlashCommand("/mcp", "remote: connected (2 tools)")
	u.runSlashCommand("/mcp verbose", "greet, wipe")
	u.assertNoErrorOrWarning()
}

func TestTerminalUI_ReconnectsWithToken(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t)
	u := newTUI(f, anyPort)
	const token = "a-token-for-this-test"
	sdktest.WriteFile(t, filepath.Join(f.home, "token"), token+"\n")
	auth := []string{"--ws-auth", "capability-token", "--ws-token-file", filepath.Join(f.home, "token")}
	u.startServer(auth...)
	u.startUI(u.host.Address())
	u.awaitText("401")

	u.runTmux("kill-session", "-t", "ui", ";", "set-environment", "-g", "TOKEN", token)
	u.startUI(u.host.Address(), "--remote-auth-token-env", "TOKEN")
	u.awaitReady()
	f.runScriptedTurn(u, "first prompt", "First answer.")
	u.awaitText("A title")

	u.listen = u.host.Address()
	u.host.Kill()
	u.awaitText("Reconnecting")
	u.startServer(auth...)
	u.awaitAbsent("Reconnecting")
	u.awaitReady()
	f.runScriptedTurn(u, "still there?", "Still here.")
	f.assertModelInputContains("First answer.")
}

func TestTerminalUI_SignIn(t *testing.T) {
	t.Parallel()
	f := newSignedOutFixture(t)
	u := newTUI(f, anyPort)
	u.startServer()
	u.startUI(u.host.Address())
	u.pressUntilAbsent("3", "3. Sign in another way")
	u.pressUntilAbsent("Enter", "Pay for what you use")
	u.awaitText("Paste or type your API key below")
	u.paste(apiKey)
	u.pressUntilAbsent("Enter", apiKey)
	u.awaitReady()
	f.runScriptedTurn(u, "hello", "Signed in.")
	assert.Contains(f.t, f.getLastRequest().Header.Get("Authorization"), "Bearer "+apiKey)
	if getServerOverride() == "" { // Codex warns that the scripted model has no WebSocket
		u.assertNoErrorOrWarning()
	}
	u.send("/logout")
	f.awaitHomeFile("auth.json", "")
}
