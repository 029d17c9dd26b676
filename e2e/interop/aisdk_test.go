//go:build interop

package interop

import (
	"path/filepath"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
)

// aiSDKClient is an application built on ai-sdk-provider-codex-cli.
type aiSDKClient struct {
	nodeClient
	threadID string
	settings string // JSON that overrides the defaults in ai-sdk.mjs
}

func TestAISDK_CoreWorkflow(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t)
	app := openAISDK(f, "{}")
	testCoreWorkflow(f, app)
	models := app.awaitResult(app.beginCall("listModels", protocol.Empty{}))
	assert.Equal(t, "default model", protocol.Text(getMember(models, "defaultModel", "id")), "gpt-5.5")
}

func openAISDK(f *clientFixture, settings string) *aiSDKClient {
	a := &aiSDKClient{nodeClient: nodeClient{clientFixture: f}, settings: settings}
	a.open()
	return a
}

func (a *aiSDKClient) open() {
	script, err := filepath.Abs("testdata/ai-sdk.mjs")
	assert.NoError(a.t, err)
	a.launch(script, func(params protocol.Raw) string { return protocol.Text(protocol.Member(params, "text")) },
		"CODEX_PATH="+a.server, "SETTINGS="+a.settings, "SPINDLE_NODE_MODULES="+getNodeModulesDir(a.t))
}

type aiPrompt struct {
	Text     string       `json:"text"`
	ThreadID string       `json:"threadId"`
	Image    string       `json:"image,omitzero"` // a PNG in base64
	Schema   protocol.Raw `json:"schema,omitzero"`
}

func (a *aiSDKClient) send(prompt string) {
	a.turn = a.beginCall("prompt", aiPrompt{Text: prompt, ThreadID: a.threadID})
}

func (a *aiSDKClient) awaitIdle() {
	result := a.awaitResult(a.turn)
	a.threadID = protocol.Text(protocol.Member(result, "threadId"))
	if warnings := string(protocol.Member(result, "warnings")); warnings != "[]" {
		a.t.Fatalf("the provider logged validation warnings: %s", warnings)
	}
}

func (a *aiSDKClient) answerApproval(approve bool) {
	a.respond(a.awaitRequest(), map[bool]string{true: `{"decision":"accept"}`, false: `{"decision":"decline"}`}[approve])
}

func (a *aiSDKClient) interrupt() { a.awaitResult(a.beginCall("abort", protocol.Empty{})) }

func (a *aiSDKClient) restart() {
	a.stop()
	a.open()
}
