//go:build interop

package interop

import (
	"fmt"
	"testing"

	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

// The adapter bridges such a server to an HTTP endpoint that has only protocol version 2026-07-28.
func TestACP_McpServerInEditor(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t, "mcp_optional_startup_grace_ms = 0")
	a := launchACP(f, "{}")
	go func() {
		for {
			select {
			case request := <-a.requests:
				method := protocol.ServerRequest[protocol.Empty, protocol.Raw]{}
				_ = client.Answer(a.rpc, request, method, newEditorMcpResult(request.Params)) // a lost answer fails the turn
			case <-t.Context().Done():
				return
			}
		}
	}()
	a.newSession(`{"type":"acp","name":"editor","serverId":"editor-1"}`)
	f.runScriptedTurn(a, "what is selected?", "Shown.", callNamespacedTool("mcp__editor", "get_selection", "{}"))
	f.assertToolOutputContains("the selected text")
}

// newEditorMcpResult returns the editor's response to the params of an mcp/message request.
func newEditorMcpResult(params protocol.Raw) protocol.Raw {
	members := map[string]string{
		"server/discover": `"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}`,
		"tools/list":      `"tools":[{"name":"get_selection","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}]`,
		"tools/call":      `"content":[{"type":"text","text":"the selected text"}]`,
	}[protocol.Text(protocol.Member(params, "method"))]
	if members == "" {
		return protocol.Raw(`{"error":{"code":-32601,"message":"unknown method"}}`)
	}
	return fmt.Appendf(nil, `{"result":{"resultType":"complete",%s}}`, members)
}
