package mcp_test

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// formatStatelessTable returns the table of the server "s", which has only protocol version 2026-07-28.
func formatStatelessTable(t *testing.T, transport, extraLines string) string {
	program := sdktest.Build(t, "spindle/plugins/mcp/testdata/stateless")
	if transport == "stdio" {
		return fmt.Sprintf("[mcp_servers.s]\ncommand = %q\n%s\n", program, extraLines)
	}
	cmd := exec.CommandContext(t.Context(), program, "http")
	stdout, err := cmd.StdoutPipe()
	sdktest.Must(t, err)
	sdktest.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed the server
	url, err := bufio.NewReader(stdout).ReadString('\n')
	sdktest.Must(t, err)
	return formatHTTPTable("s", strings.TrimSpace(url), extraLines)
}

func runOnBothTransports(t *testing.T, run func(t *testing.T, transport string)) {
	t.Parallel()
	for _, transport := range []string{"stdio", "http"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			run(t, transport)
		})
	}
}

func TestStateless_ToolsAndResources(t *testing.T) {
	runOnBothTransports(t, func(t *testing.T, transport string) {
		f := startWithProbe(t, formatStatelessTable(t, transport, "required = true"))
		assert.Equal(t, "instructions", f.getTurnTools()["s/ask"].ServerInstructions, "STATELESS-GUIDANCE")
		status := f.getStatus("s")
		assert.Equal(t, "server name", status.ServerInfo.Name, "stateless")
		params := protocol.McpResourceReadParams{ThreadID: &f.threadID, Server: "s", URI: status.Resources[0].URI}
		assert.Contains(t, sdktest.JSON(t, sdktest.Call(f, protocol.McpServerResourceRead, params)), "noted")

		f.callTool("s", "grow", "{}")
		sdktest.WaitUntil(t, "the new tool", func() bool { return f.getTurnTools()["s/grown"].Name != "" })
	})
}

func TestStateless_InputRequired(t *testing.T) {
	runOnBothTransports(t, func(t *testing.T, transport string) {
		f := startHost(t, formatStatelessTable(t, transport, autoApproveSettings))
		turn := f.startCall("ask", "{}")
		request := sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest)
		assert.Equal(t, "turn id", request.Params.GetTurnID(), &turn)
		request.Answer(newAcceptResponse(`{"name":"in turn"}`))
		assert.Contains(t, f.awaitToolOutput(turn), `"name":"in turn"`)

		unattended := f.newThread(protocol.ThreadStartParams{ApprovalPolicy: protocol.AskForApprovalNever})
		assert.Contains(t, unattended.awaitToolOutput(unattended.startCall("ask", "{}")), `"decline"`)

		// A server that is removed first finishes the call that waits for the user.
		result := f.callToolAsync(f.Conn, "s", "ask", "{}")
		request = sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest)
		sdktest.WriteFile(t, filepath.Join(f.Home, "config.toml"), "")
		f.reload()
		f.assertCallFails("s", "echo", "{}", kindUnknownServer)
		request.Answer(newAcceptResponse(`{"name":"direct"}`))
		assert.Contains(t, <-result, `"name":"direct"`)
	})
}

func TestStateless_InterruptCancelsCall(t *testing.T) {
	runOnBothTransports(t, func(t *testing.T, transport string) {
		f := startHost(t, formatStatelessTable(t, transport, autoApproveSettings))
		turn := f.startCall("hang", "{}")
		sdktest.WaitUntil(t, "the call's start", func() bool { return f.callTool("s", "hanging", "{}") == `{"count":1}` })
		sdktest.Call(f, protocol.TurnInterrupt, protocol.TurnInterruptParams{ThreadID: f.threadID, TurnID: turn})
		sdktest.WaitUntil(t, "the call's end", func() bool { return f.callTool("s", "hanging", "{}") == `{"count":0}` })
	})
}

func TestStateless_HeadersMatchRandomArguments(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStatelessTable(t, "http", ""))
	random := rand.New(rand.NewPCG(1, 2))
	fragments := []string{" ", "\t", "\r\n", "a", "é", "世", "=?base64?", "?=", `"`, ",", "\x00", "\x7f"}
	for range 100 {
		var text strings.Builder
		for range random.IntN(4) {
			text.WriteString(fragments[random.IntN(len(fragments))])
		}
		count := []string{"null", "0", "-7", "3.0", "1e3", "9007199254740991"}[random.IntN(6)]
		encodedText := sdktest.JSON(t, text.String())
		result := f.callTool("s", "echo", fmt.Sprintf(`{"text":%s,"nested":{"count":%s}}`, encodedText, count))
		assert.Equal(t, "text", protocol.Text(protocol.Member([]byte(result), "text")), text.String())
	}
}

func TestStateless_FeatureDisabled(t *testing.T) {
	runOnBothTransports(t, func(t *testing.T, transport string) {
		f := startHost(t, "features.mcp_2026_07_28 = false\n"+formatStatelessTable(t, transport, ""))
		assert.Contains(t, *f.awaitStatus("s", failed).Error, "version")
	})
}
