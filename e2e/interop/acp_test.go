//go:build interop

package interop

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
)

// acpClient acts as the editor for the Agent Client Protocol adapter.
type acpClient struct {
	nodeClient
	capabilities string
	variables    []string
	sessionID    string
}

func TestACP_CoreWorkflow(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t)
	a := launchACP(f, "{}", "INITIAL_AGENT_MODE=read-only")
	a.newSession()
	testCoreWorkflow(f, a)
}

// launchACP starts the adapter with the additional variables in env. It creates no session.
func launchACP(f *clientFixture, capabilities string, env ...string) *acpClient {
	a := &acpClient{nodeClient: nodeClient{clientFixture: f}, capabilities: capabilities, variables: env}
	a.open()
	return a
}

func (a *acpClient) open() {
	a.launch(filepath.Join(getNodeModulesDir(a.t), "@agentclientprotocol/codex-acp/dist/index.js"), func(params protocol.Raw) string {
		return protocol.Text(getMember(params, "update", "content", "text"))
	}, append(a.variables, "CODEX_PATH="+a.server)...)
	a.call("initialize", `{"protocolVersion":1,"clientCapabilities":%s,"clientInfo":{"name":"editor","version":"1"}}`, a.capabilities)
}

func (a *acpClient) newSession(mcpServers ...string) protocol.Raw {
	a.t.Helper()
	session := a.call("session/new", `{"cwd":%q,"mcpServers":[%s]}`, a.work, strings.Join(mcpServers, ","))
	a.sessionID = protocol.Text(protocol.Member(session, "sessionId"))
	return session
}

func (a *acpClient) call(method, format string, args ...any) protocol.Raw {
	a.t.Helper()
	return a.awaitResult(a.beginCall(method, protocol.Raw(fmt.Sprintf(format, args...))))
}

func (a *acpClient) send(prompt string) {
	a.turn = a.beginCall("session/prompt",
		protocol.Raw(fmt.Sprintf(`{"sessionId":%q,"prompt":[{"type":"text","text":%q}]}`, a.sessionID, prompt)))
}

func (a *acpClient) awaitIdle() { a.awaitResult(a.turn) }

func (a *acpClient) answerApproval(approve bool) {
	request := a.awaitRequest()
	var params struct {
		Options []struct {
			ID   string `json:"optionId"`
			Kind string `json:"kind"`
		} `json:"options"`
	}
	assert.NoError(a.t, protocol.Unmarshal(request.Params, &params))
	for _, option := range params.Options {
		if option.Kind == map[bool]string{true: "allow_once", false: "reject_once"}[approve] {
			a.respond(request, fmt.Sprintf(`{"outcome":{"outcome":"selected","optionId":%q}}`, option.ID))
			return
		}
	}
	a.t.Fatalf("the permission request lacks the expected option: %s", request.Params)
}

func (a *acpClient) interrupt() {
	assert.NoError(a.t, a.rpc.Send(fmt.Appendf(nil, `{"method":"session/cancel","params":{"sessionId":%q}}`, a.sessionID)))
}

func (a *acpClient) restart() {
	a.stop()
	a.open()
	var listed struct {
		Sessions []struct {
			ID string `json:"sessionId"`
		} `json:"sessions"`
	}
	assert.NoError(a.t, protocol.Unmarshal(a.call("session/list", `{"cwd":%q}`, a.work), &listed))
	if len(listed.Sessions) != 1 || listed.Sessions[0].ID != a.sessionID {
		a.t.Fatalf("session/list returned %+v, expected only %s", listed, a.sessionID)
	}
	a.call("session/load", `{"sessionId":%q,"cwd":%q,"mcpServers":[]}`, a.sessionID, a.work)
	a.awaitText("first prompt")
}
