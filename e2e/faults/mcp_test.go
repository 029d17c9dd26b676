//go:build linux

package faults

import (
	"bufio"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest/scripted"
)

// mcpServerArg, as the first argument, makes the test binary run as an MCP server.
const mcpServerArg = "mcp-server"

// The modes of the MCP server.
const (
	mcpNormal          = "normal"
	mcpUnresponsive    = "unresponsive"     // never responds
	mcpIgnoresShutdown = "ignores-shutdown" // ignores EOF and SIGTERM
)

// maxLifetime limits how long the MCP server outlives a killed test run.
const maxLifetime = 20 * time.Minute

func serveMCP(mode string) {
	if mode != mcpNormal {
		signal.Ignore(syscall.SIGTERM, syscall.SIGPIPE)
		defer time.Sleep(maxLifetime)
	}
	for lines := bufio.NewScanner(os.Stdin); mode != mcpUnresponsive && lines.Scan(); {
		request := protocol.Raw(lines.Text())
		if id := protocol.Member(request, "id"); id != nil {
			go func() { fmt.Printf(`{"jsonrpc":"2.0","id":%s,%s}`+"\n", id, handleMCPRequest(request)) }()
		}
	}
}

func handleMCPRequest(request protocol.Raw) (member string) {
	switch getString(request, "method") {
	case "initialize":
		return fmt.Sprintf(`"result":{"protocolVersion":%q,"capabilities":{"tools":{}},"serverInfo":{"name":"faults","version":"1"}}`,
			getString(request, "params", "protocolVersion"))
	case "tools/list":
		return `"result":{"tools":[{"name":"act","description":"Acts.",` +
			`"inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}]}`
	case "tools/call":
		if getString(request, "params", "arguments", "crash") != "" {
			os.Exit(1)
		}
		if awaitedPath := getString(request, "params", "arguments", "awaitFile"); awaitedPath != "" {
			_ = os.WriteFile(awaitedPath+".awaited", nil, 0o644) // the case fails if this file is missing
			for _, err := os.Stat(awaitedPath); err != nil; _, err = os.Stat(awaitedPath) {
				time.Sleep(20 * time.Millisecond)
			}
		}
		return `"result":{"content":[{"type":"text","text":"acted"}]}`
	}
	return `"error":{"code":-32601,"message":"no such method"}`
}

// withMCP adds the MCP server "s" to the members of a thread/start. settings has further JSON members of the
// server's configuration, each preceded by a comma.
func (f *faultFixture) withMCP(members, mode, settings string) string {
	self, err := os.Executable()
	assert.NoError(f.t, err)
	return fmt.Sprintf(`%s,"config":{"mcp_servers.s":{"command":%q,"args":[%q,%q],"required":%t%s}}`, members, self, mcpServerArg,
		mode, mode != mcpUnresponsive, settings)
}

var lastMCPCall atomic.Int64

// callMCPTool returns a step that calls the MCP server's only tool.
func callMCPTool(arguments string, args ...any) scripted.Step {
	return scripted.Output(
		fmt.Sprintf(
			`{"type":"function_call","call_id":"mcp_%d","namespace":"mcp__s","name":"act","arguments":%q}`,
			lastMCPCall.Add(1),
			fmt.Sprintf(arguments, args...),
		),
	)
}
