//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"spindle"
	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestACP_SignIn(t *testing.T) {
	t.Parallel()
	f := newSignedOutFixture(t)
	a := launchACP(f, "{}", "CODEX_API_KEY="+apiKey)
	a.assertCallFails(a.beginSessionCall("session/new", ""), "Authentication required")

	a.call("authenticate", `{"methodId":"api-key"}`)
	a.newSession()
	f.runScriptedTurn(a, "hello", "Signed in.")
	assert.Contains(f.t, f.getLastRequest().Header.Get("Authorization"), "Bearer "+apiKey)
	a.runSlashCommand("/status", "API key configured")

	a.runSlashCommand("/logout", "Logged out")
	f.awaitHomeFile("auth.json", "")
	a.assertCallFails(a.beginSessionCall("session/new", ""), "Authentication required")
}

func TestACP_CancelSignIn(t *testing.T) {
	t.Parallel()
	f := newSignedOutFixture(t)
	f.server = sdktest.Binary(t) // only Spindle reads the issuer from a setting
	sdktest.WriteFile(t, filepath.Join(f.home, "spindle/config.yaml"), strings.Replace(spindle.DefaultConfig,
		"bundled: account,", fmt.Sprintf("bundled: account, settings: {issuer: %q, client_id: test},", serveTools(t)), 1))
	a := launchACP(f, elicitationCapabilities)
	signIn := a.beginCall("authenticate", protocol.Raw(`{"methodId":"chat-gpt-device-code"}`))
	request := a.awaitRequest()
	assert.Contains(f.t, string(request.Params), "ABCD-1234")
	a.respond(request, `{"action":"decline"}`)
	_, failure := a.awaitOutcome(signIn)
	if failure == "" {
		t.Error("the sign-in succeeded although the user declined it")
	}
	a.call("authenticate", `{"methodId":"api-key","_meta":{"api-key":{"apiKey":%q}}}`, apiKey)
	f.awaitHomeFile("auth.json", apiKey)
}

func TestACP_Gateway(t *testing.T) {
	t.Parallel()
	f := newSignedOutFixture(t)
	a := launchACP(f, `{"auth":{"_meta":{"gateway":true}}}`)
	a.call("authenticate", `{"methodId":"gateway","_meta":{"gateway":{"baseUrl":%q,"headers":{"X-Team":"blue"}}}}`, f.model.URL())
	a.newSession()
	f.runScriptedTurn(a, "hello", "Through the gateway.")
	assert.Contains(f.t, f.getLastRequest().Header.Get("X-Team"), "blue")

	a.stop()
	a.variables = []string{
		"MODEL_PROVIDER=mine",
		fmt.Sprintf(
			`CODEX_CONFIG={"model_providers":{"mine":{"name":"Mine","base_url":%q,"http_headers":{"X-Team":"red"}}}}`,
			f.model.URL(),
		),
	}
	a.open()
	a.newSession()
	f.runScriptedTurn(a, "hello", "Through my provider.")
	assert.Contains(f.t, f.getLastRequest().Header.Get("X-Team"), "red")
}

func TestACP_RestartsCrashedServer(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t)
	pidFile, wrapper := filepath.Join(f.home, "pid"), filepath.Join(f.home, "server")
	assert.NoError(t, os.WriteFile(wrapper, fmt.Appendf(nil, "#!/bin/sh\nprintf $$ > %q\nexec %q \"$@\"\n", pidFile, f.server), 0o700))
	f.server = wrapper
	a := launchACP(f, "{}")
	a.newSession()
	f.runScriptedTurn(a, "first prompt", "First answer.")

	f.queueResponse(scripted.StartMessage("Half an answer"), scripted.Hold(nil))
	a.send("a prompt that is cut off")
	a.awaitText("Half an answer")
	pid, err := strconv.Atoi(sdktest.ReadFile(t, pidFile))
	assert.NoError(t, err)
	assert.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	a.assertCallFails(a.turn, "app-server")

	f.runScriptedTurn(a, "try again", "A whole answer.")
	f.assertModelInputContains("First answer.", "a prompt that is cut off")
}
